"""Feeds the harness's batches to Keras, in the form that each backend takes fastest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evenbench.runners.net_job import NetJob


def numpy_batches(job: NetJob) -> Callable[[Any], tuple[Any, Any]]:
    """Return a function from a step's number to its batch, or from several numbers to their batches, stacked."""
    inputs, targets, rows = job.data()
    if targets is None:
        targets = inputs.reshape(len(inputs), -1)

    def gather(steps: Any) -> tuple[Any, Any]:
        chosen = rows[steps % len(rows)]
        return np.take(inputs, chosen[..., 0, :], axis=0), np.take(targets, chosen[..., 1, :], axis=0)

    return gather


def all_batches(backend: str, job: NetJob) -> Any:
    if backend != "tensorflow":
        batch_of = numpy_batches(job)
        return (batch_of(step) for step in job.step_numbers())
    import tensorflow as tf

    inputs, targets, rows = job.data(mmap=True)

    def gather(both: Any) -> tuple[Any, Any]:
        x = tf.gather(inputs, both[0])
        return x, tf.reshape(x, (job.batch_size, -1)) if targets is None else tf.gather(targets, both[1])

    with tf.device("CPU"):
        inputs = tf.constant(inputs)
        if targets is not None:
            targets = tf.constant(targets)
    return tf.data.Dataset.from_tensor_slices(rows).repeat().take(job.steps or -1).map(gather).prefetch(2)
