"""Prepares an ONNX model: the reference where it is the user's own file, and int8."""

from __future__ import annotations

import hashlib
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from evenbench.runners.inference_job import Inputs
from evenbench.runners.inference_reference import Reference, nudged, read_arrays, write_grading, write_reference
from evenbench.runners.inference_tools import Request, UserError, calibration_batches, explained, run_step
from evenbench.runners.onnxruntime.infer import as_call

USUAL_TOKENS = 128
USUAL_SIDE = 224
#: Made-up tokens stay below this, since a file does not say how large its vocabulary is.
FEW_TOKENS = 100
QUANTISED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "MatMulNBits"}


def _load(path: str) -> Any:
    try:
        model = onnx.load(path)
    except Exception as error:
        raise UserError(f"{path} can't be read as ONNX ({explained(error)}). Is it whole, with its weights?") from None
    if not model.graph.node:
        raise UserError(f"{path} holds no graph. Export it again.")
    return model


def identify(request: Request, target: Path) -> dict[str, Any]:
    """Hash the file with the weights that it keeps beside it, and say in which precision those are."""
    path = Path(request["source"]["path"])
    model = _load(str(path))
    graph = model.graph
    digest = hashlib.sha256()
    for part in (*graph.node, *graph.initializer, *graph.input, *graph.output, *model.functions, *model.opset_import):
        digest.update(part.SerializeToString())
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    beside = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    types = {tensor.data_type for tensor in tensors}
    halves = {onnx.TensorProto.FLOAT16: "fp16", onnx.TensorProto.BFLOAT16: "bf16"}
    precision = next((name for kind, name in halves.items() if kind in types), "fp32")
    if QUANTISED & {node.op_type for node in graph.node}:
        precision = "int8"
    version = digest.hexdigest()[:16]
    return {"version": version, "key": version, "beside": sorted(beside), "precision": precision}


def _session(model: Any) -> Any:
    """Run the graph as it is written, so that the runtime's own rewrites are checked too."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def _example(graph: Any) -> Inputs:
    dice = np.random.default_rng(0)
    weights = {tensor.name for tensor in graph.initializer}
    example = {}
    for given in (each for each in graph.input if each.name not in weights):
        kind = given.type.tensor_type
        if kind.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
            raise UserError(f"the model's input {given.name} is no array of numbers. Export it with one.")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        dims = [dim.dim_value for dim in kind.shape.dim]
        usual = (1, 3, USUAL_SIDE, USUAL_SIDE) if len(dims) == 4 else (1, *[USUAL_TOKENS] * len(dims))
        shape = [size if size > 0 else guess for size, guess in zip(dims, usual, strict=False)]
        if "mask" in given.name.lower() or dtype.kind == "b":
            example[given.name] = np.ones(shape, dtype)
        elif dtype.kind == "f":
            example[given.name] = np.array(dice.standard_normal(shape), dtype)
        else:
            example[given.name] = np.array(dice.integers(1 if example else FEW_TOKENS, size=shape), dtype)
    return example


def _reference(request: Request, target: Path) -> Reference:
    path = request["source"]["path"]
    model = _load(path)
    try:
        sessions = [_session(path)]
    except Exception as error:
        raise UserError(f"ONNX Runtime can't load {path} ({explained(error)}), so nothing can be checked.") from None

    def nudge(share: float) -> None:
        dice = np.random.default_rng(0)
        for tensor in model.graph.initializer:
            if tensor.dims:  # A lone number may be an exponent or a bound.
                values = nudged(onnx.numpy_helper.to_array(tensor), share, dice)
                tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        twin = target / "twin.onnx"
        copy = onnx.ModelProto()
        copy.CopyFrom(model)  # Saving takes the weights out of it.
        onnx.save(copy, twin, save_as_external_data=True, location="twin.data")
        sessions[0] = _session(twin)
        twin.unlink()
        twin.with_suffix(".data").unlink(missing_ok=True)

    rows = partial(read_arrays, request["data"]["path"]) if request["data"] else None
    names = [output.name for output in model.graph.output]
    return Reference(lambda inputs: as_call(sessions[0])(inputs), _example(model.graph), names, nudge, rows)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, request: Request, names: set[str]) -> None:
        self._batches = ({name: batch[name] for name in names & batch.keys()} for batch in calibration_batches(request))

    def get_next(self) -> Inputs | None:
        return next(self._batches, None)


def quantise(request: Request, target: Path) -> dict[str, Any]:
    """Quantise as ONNX Runtime's manual advises: convolutional nets by calibration, and others as they run."""
    model = onnx.load(request["file"])
    del model.graph.value_info[:]  # The quantiser transposes weights, and would trip over their stated shapes.
    counts = Counter(node.op_type for node in model.graph.node)
    path = target / "model.onnx"
    is_for_tensorrt = request["device"] == "cuda"
    # Without VNNI, an x86 CPU's sums of full 8-bit products overflow.
    settings = {"per_channel": True, "reduce_range": request["int8_overflows"] and not is_for_tensorrt}
    if is_for_tensorrt or counts["Conv"] > counts["MatMul"] + counts["Gemm"]:
        reader = _Calibration(request, {each.name for each in model.graph.input})
        if is_for_tensorrt:
            settings["op_types_to_quantize"] = ["Conv", "MatMul", "Gemm"]
            settings["extra_options"] = {"ActivationSymmetric": True, "QuantizeBias": False}
        else:
            settings["activation_type"] = quantization.QuantType.QUInt8
        quantization.quantize_static(model, path, reader, **settings)
    else:
        quantization.quantize_dynamic(model, path, ["MatMul"], **settings)
    if not QUANTISED & {node.op_type for node in onnx.load(path).graph.node}:
        raise ValueError("the model has no layer that can be quantised")
    return {"file": path.name}


def reference(request: Request, target: Path) -> dict[str, Any]:
    return write_reference(_reference(request, target), request, target)


def grading(request: Request, target: Path) -> dict[str, Any]:
    return write_grading(_reference(request, target), request, target)


if __name__ == "__main__":
    run_step({"identify": identify, "reference": reference, "grading": grading, "quantise": quantise})
