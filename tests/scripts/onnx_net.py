"""Writes a small classifier as net.onnx, with its weights beside it, and labelled rows for it as rows.npz."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

dice = np.random.default_rng(0)
centres = dice.standard_normal((4, 32)).astype("f")
first = dice.standard_normal((32, 64)).astype("f") / 6
second = np.linalg.pinv(np.maximum(centres @ first, 0)).astype("f")
nodes = [
    helper.make_node("MatMul", ["x", "first"], ["hidden"]),
    helper.make_node("Relu", ["hidden"], ["active"]),
    helper.make_node("MatMul", ["active", "second"], ["logits"]),
]
graph = helper.make_graph(
    nodes,
    "net",
    [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 32])],
    [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 4])],
    [numpy_helper.from_array(first, "first"), numpy_helper.from_array(second, "second")],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
onnx.save(model, "net.onnx", save_as_external_data=True, location="net.weights")
labels = dice.integers(4, size=240)
np.savez("rows.npz", x=centres[labels] + 0.1 * dice.standard_normal((240, 32)), labels=labels)
np.savez("weights.npz", first=first, second=second)
