"""A declared net in Caffe's text format, and its tensors in Caffe's layouts."""

from __future__ import annotations

from typing import Any

import numpy as np
from caffe import NetSpec, layers, params

from evenbench.runners.net_job import NORM_EPSILON, NORM_KEPT, NetJob, walk

ACTIVATIONS = {"relu": layers.ReLU, "tanh": layers.TanH, "sigmoid": layers.Sigmoid}
#: Caffe's gates are input, forget, output, candidate.
GATES = [0, 1, 3, 2]


def is_fed_channels_first(job: NetJob) -> bool:
    """True if Caffe gets the images as NCHW. An input that is only reshaped stays as the harness has it."""
    return len(job.input_shape) == 3 and job.layers[0]["kind"] not in ("flatten", "reshape")


def reshaped(x: Any, *sizes: int) -> Any:
    return layers.Reshape(x, shape={"dim": list(sizes)})


def swapped(x: Any, first: int, second: int, features: int) -> Any:
    """Exchange the first two axes. Caffe has no transposition, but it can reorder rows."""
    pieces = layers.Slice(x, axis=1, ntop=second) if second > 1 else [x]
    return layers.Concat(*(reshaped(piece, 1, first, features) for piece in pieces), axis=0)


def describe_net(job: NetJob) -> str:
    net = NetSpec()
    batch = job.batch_size
    uses = [name for layer in job.layers for name in layer["inputs"]]

    def pool(layer: dict[str, Any], x: Any) -> Any:
        (top, _), (left, _) = layer["padding"]
        kind = params.Pooling.MAX if layer["kind"] == "maxpool" else params.Pooling.AVE
        y = layers.Pooling(x, pool=kind, kernel_size=layer["kernel"], stride=layer["stride"], pad_h=top, pad_w=left)
        if layer["is_same"] or not any((side - layer["kernel"]) % layer["stride"] for side in layer["input_shape"][:2]):
            return y
        # Caffe rounds the size up.
        return layers.Crop(y, layers.DummyData(shape={"dim": [1, 1, *layer["output_shape"][:2]]}), axis=2)

    def lstm(layer: dict[str, Any], x: Any) -> Any:
        steps, features = layer["input_shape"]
        size = layer["size"]
        net[f"goes_on_{layer['name']}"] = goes_on = layers.Input(shape={"dim": [steps, batch]})
        y = layers.LSTM(
            swapped(x, batch, steps, features), goes_on, recurrent_param={"num_output": size}, name=layer["name"]
        )
        if layer["output_shape"][1:]:
            return swapped(y, steps, batch, size)
        last = layers.Crop(y, layers.DummyData(shape={"dim": [1, batch, size]}), axis=0, offset=[steps - 1, 0, 0])
        return reshaped(last, batch, size)

    def apply(layer: dict[str, Any], x: Any, other: Any = None) -> Any:
        kind = layer["kind"]
        name = layer["name"]
        size = layer["size"]
        trained = {"name": name, "num_output": size, "bias_term": layer["bias"]}
        # In place, as Caffe's own nets do, where nothing else needs the values.
        in_place = layer["inputs"][0].startswith(("dense", "conv")) and uses.count(layer["inputs"][0]) == 1
        if kind == "dense":
            return layers.InnerProduct(x, **trained)
        if kind == "conv":
            padding = [before for before, _ in layer["padding"]]
            return layers.Convolution(x, kernel_size=layer["kernel"], stride=layer["stride"], pad=padding, **trained)
        if kind == "batchnorm":
            normal = layers.BatchNorm(x, eps=NORM_EPSILON, moving_average_fraction=NORM_KEPT, name=f"{name}_running")
            return layers.Scale(normal, bias_term=True, name=name)
        if kind == "lrn":
            return layers.LRN(x, local_size=size, alpha=layer["alpha"], beta=layer["beta"], k=layer["k"])
        if kind == "dropout":
            return layers.Dropout(x, dropout_ratio=layer["rate"]) if layer["rate"] else x
        if kind == "embedding":
            return layers.Embed(x, input_dim=layer["vocabulary"], **{**trained, "bias_term": False})
        if kind == "add":
            return layers.Eltwise(x, other)
        if kind in ("flatten", "reshape"):
            return reshaped(x, batch, *layer["output_shape"])
        if kind in ACTIVATIONS:
            return ACTIVATIONS[kind](x, in_place=in_place)
        return lstm(layer, x) if kind == "lstm" else pool(layer, x)

    shape = job.input_shape
    if is_fed_channels_first(job):
        shape = (shape[2], *shape[:2])
    net.x = layers.Input(shape={"dim": [batch, *shape]})
    (outputs,) = job.layers[-1]["output_shape"]
    net.y = layers.Input(shape={"dim": [batch] if job.loss == "cross_entropy" else [batch, outputs]})
    net.scores = reshaped(walk(job.layers, apply, net.x), batch, outputs)
    if job.loss == "cross_entropy":
        net.loss = layers.SoftmaxWithLoss(net.scores, net.y)
    else:  # Caffe's is half the sum over a sample.
        net.loss = layers.EuclideanLoss(net.scores, net.y, loss_weight=2 / outputs)
    return str(net.to_proto())


def views_of(job: NetJob, net: Any) -> dict[str, tuple[Any, Any]]:
    """Return for each trained tensor Caffe's values, flat, and the positions in them of the harness's layout."""
    by_name = {layer["name"]: layer for layer in job.layers}
    views = {}
    for layer in job.layers:
        parts = ["weight", "bias", "recurrent"] if layer["kind"] == "lstm" else layer["tensors"][:2]
        for index, part in enumerate(parts):
            values = net.params[layer["name"]][index].data
            positions = np.arange(values.size, dtype=np.int32).reshape(values.shape)
            if layer["kind"] == "lstm":
                positions = positions.reshape(4, layer["size"], -1)[GATES].reshape(values.shape)
            source = by_name.get(layer["inputs"][0])
            while source and source["kind"] in ("dropout", *ACTIVATIONS):
                source = by_name.get(source["inputs"][0])
            if positions.ndim == 2 and source and source["kind"] == "flatten" and source["input_shape"][2:]:
                height, width, channels = source["input_shape"]
                if is_fed_channels_first(job):
                    positions = (
                        positions.reshape(-1, channels, height, width).transpose(0, 2, 3, 1).reshape(values.shape)
                    )
            if positions.ndim == 4:
                positions = positions.transpose(2, 3, 1, 0)
            elif layer["kind"] != "embedding":
                positions = positions.T
            views[f"{layer['name']}.{part}"] = values.reshape(-1), positions
    return views
