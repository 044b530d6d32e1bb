"""Trains a declared net in JAX: one jitted step, with its state donated and its batch sharded over the devices."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from evenbench import trial
from evenbench.runners.jax.conditions import set_conditions
from evenbench.runners.jax.net_layers import forward
from evenbench.runners.net_job import NetJob, is_running

COMPUTE_TYPES = {"bf16": jnp.bfloat16, "fp16": jnp.float16}


def build_optimizer(job: NetJob) -> Any:
    rates = jnp.asarray(job.rates, jnp.float32)
    rate = (lambda step: rates[jnp.minimum(step, len(rates) - 1)]) if job.is_scheduled else job.lr
    adam = {"b1": job.momentum, "b2": job.beta2, "eps": job.epsilon}
    if job.optimizer == "adamw":
        return optax.adamw(rate, **adam, weight_decay=job.decoupled_decay)
    return optax.chain(
        optax.add_decayed_weights(job.l2) if job.l2 else optax.identity(),
        optax.sgd(rate, job.momentum or None, job.nesterov) if job.optimizer == "sgd" else optax.adam(rate, **adam),
    )


def main() -> None:
    job = NetJob()
    devices = set_conditions(job.precision, job.devices)
    mesh = Mesh(devices, ("batch",))
    is_parallel = job.devices > 1
    compute_type = COMPUTE_TYPES.get(job.precision, jnp.float32)
    optimizer = build_optimizer(job)

    def narrowed(array: Any) -> Any:
        return array.astype(compute_type) if array.dtype == jnp.float32 else array

    def outputs(weights: Any, running: Any, x: Any, *training: Any) -> tuple[Any, Any]:
        return forward(job.layers, jax.tree.map(narrowed, weights) | running, narrowed(x), *training)

    def loss_of(weights: Any, running: Any, x: Any, y: Any, key: Any) -> tuple[Any, Any]:
        losses, running = outputs(weights, running, x, key, y)
        if job.loss == "cross_entropy":
            losses = optax.softmax_cross_entropy_with_integer_labels(losses, y)
        elif job.loss == "squared_error":
            losses = optax.squared_error(losses, y.reshape(losses.shape))
        return losses.mean() * job.loss_scale, running

    def step(data: Any, number: Any, trained: Any) -> tuple[Any, Any, Any]:
        inputs, targets, rows = data
        weights, running, state = trained
        of_inputs, of_targets = rows[number % len(rows)]
        x = inputs[of_inputs]
        y = inputs[of_inputs] if targets is None else targets[of_targets]
        batch = (x, y)
        if is_parallel:
            batch = lax.with_sharding_constraint(batch, NamedSharding(mesh, PartitionSpec("batch")))
        key = jax.random.fold_in(jax.random.key(trial.seed), number)
        gradients, running = jax.grad(loss_of, has_aux=True)(weights, running, *batch, key)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), running, state

    fuse = job.option_or("fuse_steps", auto=job.fusing_helps(with_xla=True))
    everywhere = NamedSharding(mesh, PartitionSpec()) if is_parallel else None

    @partial(jax.jit, donate_argnums=0, out_shardings=everywhere)
    def steps(trained: Any, data: Any, first: Any, count: Any) -> Any:
        return lax.fori_loop(first, first + count, partial(step, data), trained) if fuse else step(data, first, trained)

    initial = jax.tree.map(jnp.array, job.initial_weights())
    running = {name: initial.pop(name) for name in list(initial) if is_running(name)}
    trained = jax.device_put((initial, running, optimizer.init(initial)), everywhere)
    # A mapped file is aligned, so JAX on a CPU uses it in place and holds the data once, like the others.
    data = jax.device_put(job.data(mmap=True), everywhere)
    score = jax.jit(lambda weights, running, x: outputs(weights, running, x)[0])

    def take_steps(first: int, count: int) -> None:
        nonlocal trained
        trained = steps(trained, data, first % 2**30, count)

    job.train_in_calls(
        take_steps,
        fuse,
        wait=lambda: jax.block_until_ready(trained),
        weights=lambda: trained[0] | trained[1],
        predict=lambda: job.test_scores(partial(score, *trained[:2])),
    )


if __name__ == "__main__":
    main()
