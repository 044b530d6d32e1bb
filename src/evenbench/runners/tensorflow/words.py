"""Trains word2vec in TensorFlow. The summed loss's gradient is applied by hand, to the rows that a batch touches."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from evenbench import trial
from evenbench.runners.tensorflow.conditions import set_conditions
from evenbench.runners.word_examples import Examples
from evenbench.runners.word_job import WordJob


def step(vectors: Any, outputs: Any, inputs: Any, weights: Any, targets: Any, signs: Any, lr: Any) -> None:
    hidden = tf.reduce_sum(tf.gather(vectors, inputs) * weights[:, :, None], axis=1, keepdims=True)
    rows = tf.gather(outputs, targets)
    pulls = (lr * signs * tf.sigmoid(-signs * tf.reduce_sum(rows * hidden, axis=2)))[:, :, None]
    change = tf.reduce_sum(pulls * rows, axis=1, keepdims=True)
    outputs.scatter_nd_add(targets[:, :, None], pulls * hidden)
    vectors.scatter_nd_add(inputs[:, :, None], tf.sign(weights)[:, :, None] * change)


def main() -> None:
    job = WordJob()
    set_conditions("fp32", job.threads)
    examples = Examples(job)
    vectors = tf.Variable(examples.initial_vectors())
    outputs = tf.Variable(tf.zeros_like(vectors))
    jit_compile = job.options["jit_compile"] is not False
    trial.describe(batch_size=examples.batch_size, jit_compile=jit_compile)
    compiled_step = tf.function(step, jit_compile=jit_compile)

    types = tf.int32, tf.float32, tf.int32, tf.float32

    @tf.function(reduce_retracing=True)
    def train(inputs: Any, weights: Any, targets: Any, signs: Any, lr: Any) -> None:
        for n in tf.range(tf.shape(inputs)[0]):
            compiled_step(vectors, outputs, inputs[n], weights[n], targets[n], signs[n], lr)

    for *arrays, lr in examples.blocks():
        train(*map(tf.constant, arrays, types), tf.constant(lr, tf.float32))
    job.save(examples.words, vectors.numpy())
    job.report_work({"tensorflow": tf.__version__}, examples.counts.sum())


if __name__ == "__main__":
    main()
