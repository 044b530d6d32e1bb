"""Prepares a PyTorch model: calls the user's function, writes the reference, and exports."""

from __future__ import annotations

import hashlib
import random
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from evenbench.runners.inference_inputs import resized, unusual
from evenbench.runners.inference_job import Inputs, copied, read_inputs
from evenbench.runners.inference_reference import Reference, write_grading, write_reference
from evenbench.runners.inference_tools import Request, UserError, explained, is_users_file, run_step
from evenbench.runners.torch.conditions import allow_tf32
from evenbench.runners.torch.infer_data import rows_for
from evenbench.runners.torch.infer_models import FlatModel, as_call, import_users_file, load_model

LONGEST_PROBE = 4100
PLAIN = (bool, int, float, str)
RETURNS = "It must return a module and a tuple of example inputs, as in: return model, (torch.randn(1, 3, 224, 224),)"


def identify(request: Request, target: Path) -> dict[str, Any]:
    """Call the user's function, keep what it returns for every trial, and hash that."""
    import cloudpickle

    source = request["source"]
    model, args, kwargs = _call_function(source, request["seed"])
    flat = FlatModel(model, args, kwargs)
    if not flat.example:
        raise UserError(f"{source['function']}() gives no tensor as an input. {RETURNS}")
    try:
        torch.save((model, args, kwargs), source["built"], pickle_module=cloudpickle)
    except Exception as error:
        raise UserError(f"the module can't be copied to its trials ({explained(error)}). Leave that out.") from None

    files = {name: getattr(module, "__file__", None) for name, module in sys.modules.copy().items()}
    local = sorted(name for name, file in files.items() if isinstance(file, str) and is_users_file(file))
    digest = hashlib.sha256()
    for name in local:
        digest.update(Path(str(files[name])).read_bytes())
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        digest.update(name.encode())
        digest.update(tensor.detach().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy())
    version = digest.hexdigest()
    # What the function read from other files shows in settings and answers. Answers differ between machines.
    for holder in (*model.modules(), *(sys.modules[name] for name in local)):
        digest.update(repr([item for item in vars(holder).items() if isinstance(item[1], PLAIN)]).encode())
    digest.update(repr(flat.leaves).encode())
    reference = _reference(flat, request)
    for inputs in (flat.example, *filter(reference.takes, unusual(flat.example).values())):
        for array in (*inputs.values(), *reference.call(copied(inputs))):
            digest.update(repr(array.shape).encode() + array.tobytes())
    return {"version": version[:16], "key": digest.hexdigest()[:16]}


def _call_function(source: dict[str, Any], seed: int) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    name = source["function"]
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    try:
        function = getattr(import_users_file(source), name, None)
        returned: Any = function() if callable(function) else None
    except ModuleNotFoundError as error:
        advice = "Add its package to the `packages` of torch, or give torch your own `python`"
        raise UserError(f"{Path(source['path']).name} needs {error.name}, which is not installed. {advice}.") from None
    except (Exception, SystemExit) as error:
        raise UserError(f"{name}() failed with {explained(error)}") from None
    if not callable(function):
        raise UserError(f"{source['path']} has no function {name!r}. Name the one that builds the model.")
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2
    if not is_pair or not isinstance(returned[0], torch.nn.Module):
        raise UserError(f"{name}() returned a {type(returned).__name__}. {RETURNS}")
    model, example = returned
    model = getattr(model, "_orig_mod", model).cpu().eval()  # Compiling is a runtime's part.
    if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in model.parameters()):
        model.float()
    example = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), example)
    if isinstance(example, tuple | list):
        return model, tuple(example), {}
    return (model, (example,), {}) if torch.is_tensor(example) else (model, (), dict(example))


def _reference(flat: FlatModel, request: Request) -> Reference:
    def nudge(share: float) -> None:
        dice = torch.Generator().manual_seed(0)
        for weight in flat.parameters():
            if weight.is_floating_point():
                weight.data = weight.data * (1 + share * (2 * torch.rand(weight.shape, generator=dice) - 1))

    try:
        names = flat.output_names()
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"the model fails on its example with {explained(error)}") from None
    if not names:
        raise UserError("the model returns no tensor. Return tensors, alone or in a tuple, a list or a dict.")
    rows = partial(rows_for, request) if request.get("data") else None
    return Reference(torch.no_grad()(as_call(flat, "cpu")), flat.example, names, nudge, rows)


def reference(request: Request, target: Path) -> dict[str, Any]:
    return write_reference(_reference(load_model(request["source"]), request), request, target)


def grading(request: Request, target: Path) -> dict[str, Any]:
    return write_grading(_reference(load_model(request["source"]), request), request, target)


def _program(request: Request, device: str, layout: str = "usual") -> Any:
    """Export the model for the request's variable axes. Return None if the exporter fixed one of them."""
    flat = load_model(request["source"], device).convert(device, request["precision"], layout)
    example = read_inputs(Path(request["example"]))
    tensors = tuple(torch.from_numpy(array).to(device) for array in example.values())
    axes = [request["axes"][name].values() for name in example]
    shapes = (tuple(dict.fromkeys(found, torch.export.Dim.AUTO) for found in axes),) if any(axes) else None
    with torch.no_grad():
        program = torch.export.export(flat, tensors, dynamic_shapes=shapes)
    given = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    for name, tensor, found in zip(example, given, axes, strict=True):
        for role, axis in zip(request["axes"][name], found, strict=True):
            size = tensor.shape[axis]
            if isinstance(size, int) or size.node.expr.is_number:
                return None
            bounds = program.range_constraints.get(size.node.expr)
            beyond = (
                [int(edge) for edge in (bounds.lower - 1, bounds.upper + 1) if 1 < edge < LONGEST_PROBE]
                if bounds
                else []
            )
            others = (resized(example, request["axes"], role, other) for other in beyond)
            if any(_has_frozen_branch(flat, program, inputs, device) for inputs in others):
                return None
    return program


def _has_frozen_branch(flat: FlatModel, program: Any, inputs: Inputs, device: str) -> bool:
    """True if the model does something else at a size beyond those that the export assumed. ONNX forgets those."""
    unguarded = program.module(check_guards=False)
    unguarded.validate_inputs = False
    try:
        expected = as_call(flat, device)(copied(inputs))
        found = as_call(unguarded, device)(copied(inputs))
    except Exception:  # A refusal is no wrong answer. Most come where a size inside the model would be 1.
        return False
    return not all(
        ours.shape == theirs.shape and np.allclose(ours, theirs, 0.01, 0.01 * abs(theirs).max())
        for ours, theirs in zip(found, expected, strict=True)
    )


def to_onnx(request: Request, target: Path) -> dict[str, Any]:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    # Written out, attention needs no guard against NaN, which costs the runtimes 5%.
    program = _program(request | {"source": request["source"] | {"attention": "eager"}}, "cpu")
    if program:
        names = list(request["axes"])
        outputs = [f"output_{name}" if name in names or name[0].isdigit() else name for name in request["output_names"]]
        exported = torch.onnx.export(program, input_names=names, output_names=outputs, verbose=False)
        ClearMetadataAndDocStringPass()(exported.model)  # Each node holds a stack trace, with the user's paths.
        exported.save(target / "model.onnx")
    return {"file": "model.onnx", "is_fixed": not program}


def to_package(request: Request, target: Path) -> dict[str, Any]:
    """Compile ahead of time. The kernels are made for this machine and this many threads."""
    torch.set_num_threads(request["threads"])
    allow_tf32(request["precision"] == "tf32")  # Tuned kernels keep what holds now, and cuDNN's default is on.
    program = _program(request, request["device"], request["layout"])
    if program:
        settings = {"freezing": True, "max_autotune": request["autotune"]}
        with torch.no_grad():
            torch._inductor.aoti_compile_and_package(
                program, package_path=str(target / "model.pt2"), inductor_configs=settings
            )
    return {"file": "model.pt2", "is_fixed": not program}


if __name__ == "__main__":
    run_step({"identify": identify, "reference": reference, "grading": grading, "onnx": to_onnx, "package": to_package})
