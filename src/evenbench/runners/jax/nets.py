"""Trains a declared net in JAX: one jitted step, with its state donated."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from evenbench import trial
from evenbench.runners.jax.conditions import set_conditions
from evenbench.runners.net_job import NetJob

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid}
COMPUTE_TYPES = {"bf16": jnp.bfloat16, "fp16": jnp.float16}


def max_pool(x: Any, size: int, stride: int) -> Any:
    batch, height, width, channels = x.shape
    if jax.default_backend() != "cpu" or size != stride or size > 3 or height % size or width % size:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, stride, stride, 1), "VALID")
    # The gradient of reduce_window is slow on a CPU. Unlike `max`, `where` gives a tie wholly to its first cell.
    windows = x.reshape(batch, height // size, size, width // size, size, channels)
    cells = (windows[:, :, row, :, column] for row in range(size) for column in range(size))
    return reduce(lambda best, cell: jnp.where(best >= cell, best, cell), cells)


def apply_layer(layer: dict[str, Any], weights: dict[str, Any], x: Any) -> Any:
    kernel, bias = (weights.get(f"{layer['name']}.{part}") for part in ("weight", "bias"))
    match layer["kind"]:
        case "dense":
            return x @ kernel + bias
        case "conv":
            strides, layout = (layer["stride"],) * 2, ("NHWC", "HWIO", "NHWC")
            return lax.conv_general_dilated(x, kernel, strides, "VALID", dimension_numbers=layout) + bias
        case "maxpool":
            return max_pool(x, layer["kernel"], layer["stride"])
        case "flatten":
            return x.reshape(len(x), -1)
    return ACTIVATIONS[layer["kind"]](x)


def main() -> None:
    job = NetJob()
    set_conditions(job.precision)
    compute_type = COMPUTE_TYPES.get(job.precision, jnp.float32)
    optimizer = optax.chain(
        optax.add_decayed_weights(job.weight_decay) if job.weight_decay else optax.identity(),
        optax.sgd(job.lr, job.momentum or None, job.nesterov),
    )

    @jax.jit
    def forward(weights: Any, x: Any) -> Any:
        weights, x = jax.tree.map(lambda array: array.astype(compute_type), (weights, x))
        for layer in job.layers:
            x = apply_layer(layer, weights, x)
        return x.astype(jnp.float32)

    def loss_of(weights: Any, x: Any, y: Any) -> Any:
        losses = optax.softmax_cross_entropy_with_integer_labels(forward(weights, x), y)
        return losses.mean() * job.loss_scale

    def step(data: Any, number: Any, trained: Any) -> tuple[Any, Any]:
        (inputs, labels, indices), (weights, state) = data, trained
        batch = indices[number % len(indices)]
        gradients = jax.grad(loss_of)(weights, inputs[batch], labels[batch])
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state

    fuse = job.option_or("fuse_steps", auto=job.fusing_helps)

    @partial(jax.jit, donate_argnums=0)
    def steps(trained: Any, data: Any, first: Any, count: Any) -> Any:
        return lax.fori_loop(first, first + count, partial(step, data), trained) if fuse else step(data, first, trained)

    initial = jax.tree.map(jnp.array, job.initial_weights())
    trained = initial, optimizer.init(initial)
    # A mapped file is aligned, so JAX on a CPU uses it in place and holds the data once, like the others.
    inputs, labels = (jax.device_put(trial.load(name, mmap=True)) for name in ("x_train", "y_train"))
    indices = jax.device_put(job.batch_indices())

    def take_steps(first: int, count: int) -> None:
        nonlocal trained
        trained = steps(trained, (inputs, labels, indices), first % len(indices), count)

    job.train_in_calls(
        take_steps,
        fuse,
        wait=lambda: jax.block_until_ready(trained),
        weights=lambda: trained[0],
        predict=lambda: job.test_scores(partial(forward, trained[0])),
    )


if __name__ == "__main__":
    main()
