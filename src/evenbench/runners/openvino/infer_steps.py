"""Turns an ONNX model into OpenVINO's own format, and quantises that."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import openvino

from evenbench.runners.inference_tools import Request, calibration_batches, run_step


def _saved(model: Any, target: Path) -> dict[str, Any]:
    # By default it rounds the weights to fp16.
    openvino.save_model(model, target / "model.xml", compress_to_fp16=False)
    return {"file": "model.xml"}


def convert(request: Request, target: Path) -> dict[str, Any]:
    return _saved(openvino.Core().read_model(request["file"]), target)


def quantise(request: Request, target: Path) -> dict[str, Any]:
    import nncf

    model = openvino.Core().read_model(request["file"])
    names = {name for each in model.inputs for name in each.get_names()}
    batches = [{name: batch[name] for name in names & batch.keys()} for batch in calibration_batches(request)]
    counts = Counter(node.get_type_name() for node in model.get_ops())
    is_transformer = counts["Softmax"] and counts["MatMul"] > counts["Convolution"]
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    model = nncf.quantize(model, nncf.Dataset(batches), model_type=kind, subset_size=len(batches))
    if not any(node.get_type_name() == "FakeQuantize" for node in model.get_ops()):
        raise ValueError("the model has no layer that can be quantised")
    return _saved(model, target)


if __name__ == "__main__":
    run_step({"convert": convert, "quantise": quantise})
