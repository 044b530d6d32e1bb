"""A declared net's layers as TensorFlow operations."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from evenbench.runners.net_job import NORM_EPSILON, walk

ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.nn.tanh, "sigmoid": tf.nn.sigmoid}
Tensors = dict[str, Any]


def lstm(own: Tensors, x: Any) -> Any:
    def advance(state: tuple[Any, Any], fed: Any) -> tuple[Any, Any]:
        enter, forget, candidate, leave = tf.split(fed + state[0] @ own["recurrent"], 4, axis=-1)
        cell = tf.sigmoid(forget) * state[1] + tf.sigmoid(enter) * tf.tanh(candidate)
        return tf.sigmoid(leave) * tf.tanh(cell), cell

    zeros = tf.zeros((x.shape[0], own["recurrent"].shape[0]), x.dtype)
    fed = tf.tensordot(tf.transpose(x, (1, 0, 2)), own["weight"], 1) + own["bias"]
    return tf.transpose(tf.scan(advance, fed, (zeros, zeros))[0], (1, 0, 2))


def rbm(own: Tensors, visible: Any, noise: Any) -> Any:
    """Reconstruct or, given random numbers, return the losses whose gradient is contrastive divergence."""
    field = visible @ own["weight"] + own["bias"]
    hidden = tf.sigmoid(field)
    hidden = hidden if noise is None else tf.cast(tf.cast(hidden, noise.dtype) > noise, field.dtype)
    rebuilt = tf.stop_gradient(tf.sigmoid(tf.matmul(hidden, own["weight"], transpose_b=True) + own["visible_bias"]))
    if noise is None:
        return rebuilt
    gaps = tf.nn.softplus(rebuilt @ own["weight"] + own["bias"]) - tf.nn.softplus(field)
    return tf.reduce_sum(gaps, 1) + tf.linalg.matvec(rebuilt - visible, own["visible_bias"])


def moments(x: Any) -> tuple[Any, Any]:
    """Of the batch on all devices together."""

    def mean(values: Any) -> Any:
        own = tf.reduce_mean(values, list(range(x.shape.rank - 1)))
        return tf.distribute.get_replica_context().all_reduce("MEAN", own) if tf.distribute.has_strategy() else own

    return (centre := mean(x)), mean(tf.square(x - tf.stop_gradient(centre)))


def forward(
    layers: list[dict[str, Any]], tensors: Tensors, batch: Any, seed: Any = None, noise: Any = None
) -> tuple[Any, Tensors]:
    """Train if given a seed. Also return the batch's statistics, under the names of the running ones."""
    seen: Tensors = {}

    def batch_norm(name: str, own: Tensors, x: Any) -> Any:
        wide, own = tf.nest.map_structure(lambda value: tf.cast(value, tf.float32), (x, own))
        mean, variance = moments(wide) if seed is not None else (own["running_mean"], own["running_var"])
        seen[f"{name}.running_mean"], seen[f"{name}.running_var"] = mean, variance
        normal = tf.nn.batch_normalization(wide, mean, variance, own["bias"], own["weight"], NORM_EPSILON)
        return tf.cast(normal, x.dtype)

    def apply(layer: dict[str, Any], x: Any, other: Any = None) -> Any:
        own = {part: tensors[f"{layer['name']}.{part}"] for part in layer["tensors"]}
        padding: Any = "SAME" if layer["is_same"] else "VALID"
        match layer["kind"]:
            case "dense" | "conv":
                if not layer["is_same"] and any(map(any, layer["padding"])):
                    padding = [[0, 0], *layer["padding"], [0, 0]]
                y = tf.nn.conv2d(x, own["weight"], layer["stride"], padding) if layer["kernel"] else x @ own["weight"]
                return tf.nn.bias_add(y, own["bias"]) if layer["bias"] else y
            case "maxpool":
                return tf.nn.max_pool2d(x, layer["kernel"], layer["stride"], padding)
            case "avgpool":
                return tf.nn.avg_pool2d(x, layer["kernel"], layer["stride"], padding)
            case "batchnorm":
                return batch_norm(layer["name"], own, x)
            case "lrn":
                constants = layer["size"] // 2, layer["k"], layer["alpha"] / layer["size"], layer["beta"]
                return tf.cast(tf.nn.local_response_normalization(tf.cast(x, tf.float32), *constants), x.dtype)
            case "dropout":
                if seed is None or not layer["rate"]:
                    return x
                own_seed = tf.random.experimental.stateless_fold_in(seed, layers.index(layer))
                return tf.nn.experimental.stateless_dropout(x, layer["rate"], own_seed)
            case "embedding":
                return tf.gather(own["weight"], x)
            case "lstm":
                return lstm(own, x) if layer["output_shape"][1:] else lstm(own, x)[:, -1]
            case "rbm":
                return rbm(own, x, noise)
            case "add":
                return x + other
            case "flatten" | "reshape":
                return tf.reshape(x, (x.shape[0], *layer["output_shape"]))
        return ACTIVATIONS[layer["kind"]](x)

    return tf.cast(walk(layers, apply, batch), tf.float32), seen
