"""Runs a model in PyTorch: eager, compiled, or as a package of AOT Inductor."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch

from evenbench import trial
from evenbench.runners.inference_job import serve
from evenbench.runners.torch.conditions import set_conditions, torch_compile
from evenbench.runners.torch.infer_models import as_call, import_libraries, load_model


def quantised(model: Any) -> Any:
    model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, torch.qint8, inplace=True)
    if not any(isinstance(module, torch.ao.nn.quantized.dynamic.Linear) for module in model.modules()):
        sys.exit("RuntimeError: PyTorch's int8 is for linear layers, and the model has none")
    trial.describe(notes=["has only its linear layers in int8"])
    return model


def compiled(model: Any, device: str, max_autotune: bool) -> Any:
    # Only the first trial compiles from nothing. The others would spend most of the budget on that.
    kernels = trial.job["model"]["kernels"]
    trial.describe(had_kernels=os.path.isdir(kernels))
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = kernels
    settings = {"freezing": True, "max_autotune": max_autotune, "triton.cudagraphs": device == "cuda"}
    from torch._inductor import config

    config.freezing = True  # Dynamo reads it too, before the options apply.
    return torch_compile(model, options=settings)


def main() -> None:
    job = trial.job
    device, precision, prepared = job["device"], job["precision"], job["model"]
    compiles = job["options"].get("compile", False)
    if not prepared["file"]:
        import_libraries(prepared["source"])
    set_conditions(device, precision, job["threads"])
    if prepared["file"]:
        model = torch._inductor.aoti_load_package(prepared["file"], run_single_threaded=device == "cpu")
    else:
        model = load_model(prepared["source"], device).convert(device, precision, job["params"]["layout"])
        weights = list(model.parameters())
        trial.describe(model_bytes=sum(weight.nbytes for weight in (*weights, *model.buffers())))
        if weights:
            trial.describe(device=weights[0].device.type)
        if any(weight.dtype == torch.float64 for weight in weights):
            trial.describe(precision="fp64")
        if precision == "int8":
            model = quantised(model)
            trial.describe(model_bytes=None)
        if compiles:
            model.model = compiled(model.model, device, job["params"]["autotune"])
    with torch.inference_mode():
        serve(as_call(model, device), compiles_each_shape=compiles)


if __name__ == "__main__":
    main()
