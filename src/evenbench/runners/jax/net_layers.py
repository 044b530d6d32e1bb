"""A declared net's layers as JAX functions."""

from __future__ import annotations

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from evenbench.runners.net_job import NORM_EPSILON, NORM_KEPT, walk

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}
Tensors = dict[str, Any]


def over_windows(layer: dict[str, Any], x: Any, start: float, join: Any) -> Any:
    size = layer["kernel"]
    stride = layer["stride"]
    padding = [(0, 0), *map(tuple, layer["padding"]), (0, 0)]
    return lax.reduce_window(x, start, join, (1, size, size, 1), (1, stride, stride, 1), padding)


def max_pool(layer: dict[str, Any], x: Any) -> Any:
    batch, height, width, channels = x.shape
    size = layer["kernel"]
    if jax.default_backend() != "cpu" or size != layer["stride"] or size > 3 or height % size or width % size:
        return over_windows(layer, x, -jnp.inf, lax.max)
    # The gradient of reduce_window is slow on a CPU. Unlike `max`, `where` gives a tie wholly to its first cell.
    windows = x.reshape(batch, height // size, size, width // size, size, channels)
    cells = (windows[:, :, row, :, column] for row in range(size) for column in range(size))
    return reduce(lambda best, cell: jnp.where(best >= cell, best, cell), cells)


def lstm(params: Tensors, x: Any) -> Any:
    def advance(state: tuple[Any, Any], projected: Any) -> tuple[Any, Any]:
        enter, forget, candidate, leave = jnp.split(projected + state[0] @ params["recurrent"], 4, axis=-1)
        cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
        output = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return (output, cell), output

    zeros = jnp.zeros((len(x), len(params["recurrent"])), x.dtype)
    return lax.scan(advance, (zeros, zeros), x.swapaxes(0, 1) @ params["weight"] + params["bias"])[1].swapaxes(0, 1)


def rbm(params: Tensors, visible: Any, noise: Any) -> Any:
    """Reconstruct or, given random numbers, return the loss whose gradient is contrastive divergence."""
    field = visible @ params["weight"] + params["bias"]
    hidden = jax.nn.sigmoid(field) if noise is None else (jax.nn.sigmoid(field) > noise).astype(field.dtype)
    rebuilt = lax.stop_gradient(jax.nn.sigmoid(hidden @ params["weight"].T + params["visible_bias"]))
    if noise is None:
        return rebuilt
    gaps = jax.nn.softplus(rebuilt @ params["weight"] + params["bias"]) - jax.nn.softplus(field)
    return (gaps.sum(1) + (rebuilt - visible) @ params["visible_bias"]).mean()


def forward(
    layers: list[dict[str, Any]], tensors: Tensors, batch: Any, key: Any = None, noise: Any = None
) -> tuple[Any, Tensors]:
    """Return the net's outputs and batch norm's new running statistics. With a random key it is in training mode."""
    running = {}

    def batch_norm(name: str, params: Tensors, x: Any) -> Any:
        wide = x.astype(jnp.float32)
        axes = tuple(range(x.ndim - 1))
        mean = params["running_mean"] if key is None else wide.mean(axes)
        variance = params["running_var"] if key is None else wide.var(axes)
        for part, value in (("running_mean", mean), ("running_var", variance)):
            running[f"{name}.{part}"] = NORM_KEPT * params[part] + (1 - NORM_KEPT) * value
        return ((wide - mean) * lax.rsqrt(variance + NORM_EPSILON) * params["weight"] + params["bias"]).astype(x.dtype)

    def apply(layer: dict[str, Any], x: Any, other: Any = None) -> Any:
        params = {part: tensors[f"{layer['name']}.{part}"] for part in layer["tensors"]}
        match layer["kind"]:
            case "dense":
                return x @ params["weight"] + params.get("bias", 0)
            case "conv":
                strides = (layer["stride"], layer["stride"])
                padding = list(map(tuple, layer["padding"]))
                layout = ("NHWC", "HWIO", "NHWC")
                y = lax.conv_general_dilated(x, params["weight"], strides, padding, dimension_numbers=layout)
                return y + params.get("bias", 0)
            case "maxpool":
                return max_pool(layer, x)
            case "avgpool":
                counts = over_windows(layer, jnp.ones((1, *x.shape[1:3], 1), x.dtype), 0.0, lax.add)
                return over_windows(layer, x, 0.0, lax.add) / counts
            case "batchnorm":
                return batch_norm(layer["name"], params, x)
            case "lrn":
                squares = jnp.pad(x * x, [(0, 0)] * 3 + [(layer["size"] // 2,) * 2])
                near = sum(squares[..., first : first + x.shape[-1]] for first in range(layer["size"]))
                return x * (layer["k"] + layer["alpha"] / layer["size"] * near) ** -layer["beta"]
            case "dropout" if key is not None and layer["rate"]:
                kept = jax.random.bernoulli(jax.random.fold_in(key, layers.index(layer)), 1 - layer["rate"], x.shape)
                return jnp.where(kept, x / (1 - layer["rate"]), 0)
            case "embedding":
                return params["weight"][x]
            case "lstm":
                return lstm(params, x) if layer["output_shape"][1:] else lstm(params, x)[:, -1]
            case "rbm":
                return rbm(params, x, noise)
            case "add":
                return x + other
            case "flatten" | "reshape" | "dropout":
                return x.reshape(len(x), *layer["output_shape"])
        return ACTIVATIONS[layer["kind"]](x)

    return walk(layers, apply, batch).astype(jnp.float32), running
