"""A declared net's layers as TensorFlow operations."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from evenbench.runners.net_job import NORM_EPSILON, walk

ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.nn.tanh, "sigmoid": tf.nn.sigmoid}
Tensors = dict[str, Any]


def lstm(params: Tensors, x: Any) -> Any:
    def advance(state: tuple[Any, Any], projected: Any) -> tuple[Any, Any]:
        enter, forget, candidate, leave = tf.split(projected + state[0] @ params["recurrent"], 4, axis=-1)
        cell = tf.sigmoid(forget) * state[1] + tf.sigmoid(enter) * tf.tanh(candidate)
        return tf.sigmoid(leave) * tf.tanh(cell), cell

    zeros = tf.zeros((x.shape[0], params["recurrent"].shape[0]), x.dtype)
    projected = tf.tensordot(tf.transpose(x, (1, 0, 2)), params["weight"], 1) + params["bias"]
    return tf.transpose(tf.scan(advance, projected, (zeros, zeros))[0], (1, 0, 2))


def rbm(params: Tensors, visible: Any, noise: Any) -> Any:
    """Reconstruct or, given random numbers, return the losses whose gradient is contrastive divergence."""
    field = visible @ params["weight"] + params["bias"]
    hidden = tf.sigmoid(field)
    if noise is not None:
        hidden = tf.cast(tf.cast(hidden, noise.dtype) > noise, field.dtype)
    rebuilt = tf.stop_gradient(
        tf.sigmoid(tf.matmul(hidden, params["weight"], transpose_b=True) + params["visible_bias"])
    )
    if noise is None:
        return rebuilt
    gaps = tf.nn.softplus(rebuilt @ params["weight"] + params["bias"]) - tf.nn.softplus(field)
    return tf.reduce_sum(gaps, 1) + tf.linalg.matvec(rebuilt - visible, params["visible_bias"])


def moments(x: Any) -> tuple[Any, Any]:
    """Return the mean and the variance of the batch on all devices together."""

    def mean(values: Any) -> Any:
        local = tf.reduce_mean(values, list(range(x.shape.rank - 1)))
        if tf.distribute.has_strategy():
            return tf.distribute.get_replica_context().all_reduce("MEAN", local)
        return local

    centre = mean(x)
    return centre, mean(tf.square(x - tf.stop_gradient(centre)))


def forward(
    layers: list[dict[str, Any]], tensors: Tensors, batch: Any, seed: Any = None, noise: Any = None
) -> tuple[Any, Tensors]:
    """Return the net's outputs, and the batch's statistics under the names of the running ones.

    With a seed it is in training mode.
    """
    statistics: Tensors = {}

    def batch_norm(name: str, params: Tensors, x: Any) -> Any:
        wide, params = tf.nest.map_structure(lambda value: tf.cast(value, tf.float32), (x, params))
        mean, variance = moments(wide) if seed is not None else (params["running_mean"], params["running_var"])
        statistics[f"{name}.running_mean"] = mean
        statistics[f"{name}.running_var"] = variance
        normal = tf.nn.batch_normalization(wide, mean, variance, params["bias"], params["weight"], NORM_EPSILON)
        return tf.cast(normal, x.dtype)

    def apply(layer: dict[str, Any], x: Any, other: Any = None) -> Any:
        params = {part: tensors[f"{layer['name']}.{part}"] for part in layer["tensors"]}
        padding: Any = "SAME" if layer["is_same"] else "VALID"
        match layer["kind"]:
            case "dense" | "conv":
                if not layer["is_same"] and any(map(any, layer["padding"])):
                    padding = [[0, 0], *layer["padding"], [0, 0]]
                y = (
                    tf.nn.conv2d(x, params["weight"], layer["stride"], padding)
                    if layer["kernel"]
                    else x @ params["weight"]
                )
                return tf.nn.bias_add(y, params["bias"]) if layer["bias"] else y
            case "maxpool":
                return tf.nn.max_pool2d(x, layer["kernel"], layer["stride"], padding)
            case "avgpool":
                return tf.nn.avg_pool2d(x, layer["kernel"], layer["stride"], padding)
            case "batchnorm":
                return batch_norm(layer["name"], params, x)
            case "lrn":
                constants = layer["size"] // 2, layer["k"], layer["alpha"] / layer["size"], layer["beta"]
                return tf.cast(tf.nn.local_response_normalization(tf.cast(x, tf.float32), *constants), x.dtype)
            case "dropout":
                if seed is None or not layer["rate"]:
                    return x
                layer_seed = tf.random.experimental.stateless_fold_in(seed, layers.index(layer))
                return tf.nn.experimental.stateless_dropout(x, layer["rate"], layer_seed)
            case "embedding":
                return tf.gather(params["weight"], x)
            case "lstm":
                return lstm(params, x) if layer["output_shape"][1:] else lstm(params, x)[:, -1]
            case "rbm":
                return rbm(params, x, noise)
            case "add":
                return x + other
            case "flatten" | "reshape":
                return tf.reshape(x, (x.shape[0], *layer["output_shape"]))
        return ACTIVATIONS[layer["kind"]](x)

    return tf.cast(walk(layers, apply, batch), tf.float32), statistics
