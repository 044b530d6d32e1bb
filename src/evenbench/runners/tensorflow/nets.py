"""Trains a declared net in TensorFlow, without Keras: one tf.function step on the fused optimiser kernels."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

import tensorflow as tf

from evenbench import trial
from evenbench.runners.net_job import NORM_KEPT, NetJob, is_running
from evenbench.runners.tensorflow.conditions import set_conditions
from evenbench.runners.tensorflow.net_layers import forward

COMPUTE_TYPES = {"bf16": tf.bfloat16, "fp16": tf.float16}
#: Steps per pass of the fused loop, since a pass costs a tenth of a small step.
UNROLL = 10


def move(job: NetJob, name: str, weight: Any, gradient: Any, slots: list[Any], number: Any, lr: Any) -> None:
    """Update one tensor. For a running statistic, `gradient` is the batch's value."""
    if is_running(name):
        weight.assign(NORM_KEPT * weight + (1 - NORM_KEPT) * gradient)
        return
    shared = {"var": weight.handle, "lr": lr, "grad": gradient + job.l2 * weight if job.l2 else gradient}
    if job.optimizer == "sgd":
        tf.raw_ops.ResourceApplyMomentum(
            **shared, accum=slots[0].handle, momentum=job.momentum, use_nesterov=job.nesterov
        )
        return
    if job.decoupled_decay:
        weight.assign_sub(lr * job.decoupled_decay * weight)
    first = job.momentum ** tf.cast(number + 1, tf.float32)
    second = job.beta2 ** tf.cast(number + 1, tf.float32)
    betas = {"beta1": job.momentum, "beta2": job.beta2, "beta1_power": first, "beta2_power": second}
    # This kernel adds epsilon before it corrects the second moment.
    epsilon = job.epsilon * tf.sqrt(1 - second)
    tf.raw_ops.ResourceApplyAdam(**shared, **betas, m=slots[0].handle, v=slots[1].handle, epsilon=epsilon)


def load_data(job: NetJob) -> tuple[Any, Any, Any]:
    inputs, targets, rows = job.data(mmap=True)
    return (
        tf.identity(inputs),
        None if targets is None else tf.identity(targets),
        tf.cast(tf.identity(rows), tf.int64),  # TensorFlow keeps int32 tensors on the host.
    )


def main() -> None:
    job = NetJob(flattens_early=True)
    mirrored = set_conditions(job.precision, job.threads, job.devices)
    compute_type = COMPUTE_TYPES.get(job.precision, tf.float32)
    jit_compile = job.option_or("jit_compile", auto=job.xla_helps_tensorflow)
    fuse = job.option_or("fuse_steps", auto=job.fusing_helps(with_xla=jit_compile))
    with mirrored.scope() if mirrored else nullcontext():
        weights = {name: tf.Variable(array) for name, array in job.initial_weights().items()}
        moments = range(1 if job.optimizer == "sgd" else 2)
        slots = {name: [tf.Variable(tf.zeros(weight.shape)) for _ in moments] for name, weight in weights.items()}
    inputs, targets, rows = load_data(job)
    rates = tf.constant(job.rates, tf.float32)

    def outputs(x: Any, *mode: Any) -> tuple[Any, Any]:
        tensors = {
            name: weight if is_running(name) else tf.cast(weight, compute_type) for name, weight in weights.items()
        }
        return forward(job.layers, tensors, tf.cast(x, compute_type) if x.dtype.is_floating else x, *mode)

    def gradients_of(x: Any, y: Any, draw: Any) -> Any:
        """Return the gradients and the batch's statistics. `draw` is another number for each step and device."""
        with tf.GradientTape() as tape:
            losses, statistics = outputs(x, tf.stack([trial.seed, draw]), y)
            if job.loss == "cross_entropy":
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, losses)
            elif job.loss == "squared_error":
                losses = tf.math.squared_difference(losses, tf.reshape(y, losses.shape))
            loss = tf.reduce_mean(losses) * job.loss_scale
        gradients = tape.gradient(loss, {name: weight for name, weight in weights.items() if name not in statistics})
        return {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()} | statistics

    @tf.function(jit_compile=jit_compile, autograph=False)
    def update(x: Any, y: Any, number: Any, lr: Any) -> None:
        for name, gradient in gradients_of(x, y, number).items():
            move(job, name, weights[name], gradient, slots[name], number, lr)

    def update_mirrors(x: Any, y: Any, number: Any, lr: Any) -> None:
        draws = [number * job.devices + index for index in range(job.devices)]
        shards = list(zip(tf.split(x, job.devices), tf.split(y, job.devices), draws, strict=True))
        per_device = mirrored.experimental_distribute_values_from_function(
            lambda at: shards[at.replica_id_in_sync_group]
        )
        gradients = mirrored.run(
            tf.function(gradients_of, jit_compile=True) if jit_compile else gradients_of, per_device
        )
        means = mirrored.extended.batch_reduce_to("MEAN", [(gradients[name], weights[name]) for name in weights])
        for name, mean in zip(weights, means, strict=True):
            mirrored.extended.update(weights[name], partial(move, job, name), (mean, slots[name], number, lr))

    def unrolled(count: int, first: Any) -> Any:
        # Gathered outside XLA, which would copy the whole data set on every call.
        numbers = first + tf.range(count, dtype=tf.int64)
        for index, both in enumerate(tf.unstack(tf.gather(rows, numbers % len(rows)), count)):
            x = tf.gather(inputs, both[0])
            number = first + index
            lr = tf.gather(rates, tf.minimum(number, len(rates) - 1)) if job.is_scheduled else job.lr
            y = x if targets is None else tf.gather(targets, both[1])
            if mirrored:
                update_mirrors(x, y, number, lr)
            else:
                update(x, y, number, lr)
        return [first + count]

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([], tf.int64)] * 2)
    def steps(first: Any, count: Any) -> None:
        if fuse:
            rest = tf.while_loop(lambda number: number + UNROLL <= first + count, partial(unrolled, UNROLL), [first])
            tf.while_loop(lambda number: number < first + count, partial(unrolled, 1), rest)
        else:
            unrolled(1, first)

    score = tf.function(lambda x: outputs(x)[0], jit_compile=jit_compile and not mirrored, autograph=False)
    wait = tf.test.experimental.sync_devices
    job.train_in_calls(steps, fuse, wait, weights=lambda: weights, predict=lambda: job.test_scores(score))


if __name__ == "__main__":
    main()
