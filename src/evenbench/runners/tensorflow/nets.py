"""Trains a declared net in TensorFlow, without Keras: one tf.function step on the fused optimiser kernel."""

from __future__ import annotations

from functools import partial
from typing import Any

import tensorflow as tf

from evenbench import trial
from evenbench.runners.net_job import NetJob
from evenbench.runners.tensorflow.conditions import set_conditions

ACTIVATIONS = {"relu": tf.nn.relu, "tanh": tf.nn.tanh, "sigmoid": tf.nn.sigmoid}
COMPUTE_TYPES = {"bf16": tf.bfloat16, "fp16": tf.float16}
#: Steps per pass of the fused loop, since a pass costs a tenth of a small step.
UNROLL = 10


def apply_layer(layer: dict[str, Any], weights: dict[str, Any], x: Any) -> Any:
    kernel, bias = (weights.get(f"{layer['name']}.{part}") for part in ("weight", "bias"))
    match layer["kind"]:
        case "dense":
            return tf.nn.bias_add(tf.matmul(x, kernel), bias)
        case "conv":
            return tf.nn.bias_add(tf.nn.conv2d(x, kernel, layer["stride"], "VALID"), bias)
        case "maxpool":
            return tf.nn.max_pool2d(x, layer["kernel"], layer["stride"], "VALID")
        case "flatten":
            return tf.reshape(x, (x.shape[0], -1))
    return ACTIVATIONS[layer["kind"]](x)


def main() -> None:
    job = NetJob()
    set_conditions(job.precision, job.threads)
    compute_type = COMPUTE_TYPES.get(job.precision, tf.float32)
    jit_compile = job.option_or("jit_compile", auto=job.xla_helps_tensorflow)
    weights = {name: tf.Variable(array) for name, array in job.initial_weights().items()}
    velocities = {name: tf.Variable(tf.zeros_like(weight)) for name, weight in weights.items()}
    inputs, labels = (tf.identity(trial.load(name, mmap=True)) for name in ("x_train", "y_train"))
    # int64, because TensorFlow keeps int32 tensors on the host.
    indices = tf.identity(job.batch_indices().astype("int64"))
    fuse = job.option_or("fuse_steps", auto=job.fusing_helps)

    def forward(x: Any) -> Any:
        x = tf.cast(x, compute_type)
        cast = {name: tf.cast(weight, compute_type) for name, weight in weights.items()}
        for layer in job.layers:
            x = apply_layer(layer, cast, x)
        return tf.cast(x, tf.float32)

    @tf.function(jit_compile=jit_compile, autograph=False)
    def update(x: Any, y: Any) -> None:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, forward(x))
            loss = tf.reduce_mean(losses) * job.loss_scale
        for name, gradient in tape.gradient(loss, weights).items():
            tf.raw_ops.ResourceApplyMomentum(
                var=weights[name].handle,
                accum=velocities[name].handle,
                lr=job.lr,
                grad=gradient + job.weight_decay * weights[name] if job.weight_decay else gradient,
                momentum=job.momentum,
                use_nesterov=job.nesterov,
            )

    def unrolled(count: int, first: Any) -> Any:
        # Gathered outside XLA, which would copy the whole data set on every call.
        for batch in tf.unstack(tf.gather(indices, (first + tf.range(count, dtype=tf.int64)) % len(indices)), count):
            update(tf.gather(inputs, batch), tf.gather(labels, batch))
        return [first + count]

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([], tf.int64)] * 2)
    def steps(first: Any, count: Any) -> None:
        if fuse:
            rest = tf.while_loop(lambda number: number + UNROLL <= first + count, partial(unrolled, UNROLL), [first])
            tf.while_loop(lambda number: number < first + count, partial(unrolled, 1), rest)
        else:
            unrolled(1, first)

    score = tf.function(forward, jit_compile=jit_compile, autograph=False)
    wait = tf.test.experimental.sync_devices
    job.train_in_calls(steps, fuse, wait, weights=lambda: weights, predict=lambda: job.test_scores(score))


if __name__ == "__main__":
    main()
