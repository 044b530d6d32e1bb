"""Builds a TensorRT engine from an ONNX model, whose own types say in which precision it computes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorrt
from polygraphy.backend.trt import Profile, create_config, engine_bytes_from_network, network_from_onnx_path

from evenbench.runners.inference_job import read_inputs
from evenbench.runners.inference_tools import Request, run_step
from evenbench.runners.onnxruntime.infer_steps import quantise


def convert(request: Request, target: Path) -> dict[str, Any]:
    """Tune the engine for the timed shape, and let it take every shape of the check."""
    builder, network, parser = network_from_onnx_path(request["file"], strongly_typed=True)
    cases = [read_inputs(path) for path in Path(request["inputs"]).glob("*.npz")]
    profile = Profile()
    for given in map(network.get_input, range(network.num_inputs)):
        timed = request["shapes"][given.name]
        sizes = zip(*(case[given.name].shape for case in cases), strict=True)
        ranges = [seen if stated < 0 else (stated,) for seen, stated in zip(sizes, given.shape, strict=True)]
        profile.add(given.name, min=list(map(min, ranges)), opt=timed, max=list(map(max, ranges)))
    config = create_config(builder, network, profiles=[profile])
    if request["precision"] == "tf32":
        config.set_flag(tensorrt.BuilderFlag.TF32)
    else:
        config.clear_flag(tensorrt.BuilderFlag.TF32)
    (target / "model.engine").write_bytes(engine_bytes_from_network((builder, network, parser), config))
    return {"file": "model.engine"}


if __name__ == "__main__":
    run_step({"convert": convert, "quantise": quantise})
