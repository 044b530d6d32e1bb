"""Feeds the harness's batches to Keras, in the form that each backend takes fastest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from evenbench import trial
from evenbench.runners.net_job import NetJob

#: From a step's number to its batch, or from several numbers to their batches, stacked.
Gather = Callable[[Any], tuple[Any, Any]]
FED_FROM_HOST = "got each batch from the host through tf.data, while the other runners keep the data on the GPU"


def batch_gatherer(backend: str, job: NetJob) -> Gather:
    """For JAX and PyTorch. The data stays where the steps are computed, as in their own runners."""
    if job.device == "cpu":
        return _in_numpy(job)
    return _in_jax(job) if backend == "jax" else _in_torch(job)


def _in_jax(job: NetJob) -> Gather:
    import jax

    @jax.jit
    def gather(data: Any, steps: Any) -> tuple[Any, Any]:
        inputs, targets, rows = data
        chosen = rows[steps % len(rows)]
        x = inputs[chosen[..., 0, :]]
        return x, x.reshape(*chosen.shape[:-2], job.batch_size, -1) if targets is None else targets[chosen[..., 1, :]]

    return partial(gather, jax.device_put(job.data(mmap=True)))


def _in_torch(job: NetJob) -> Gather:
    import torch

    data: list[Any] = [None if array is None else torch.from_numpy(array).to(job.device) for array in job.data()]
    inputs, targets, rows = data

    def gather(step: int) -> tuple[Any, Any]:
        of_inputs, of_targets = rows[step % len(rows)]
        x = inputs.index_select(0, of_inputs)
        return x, x.flatten(1) if targets is None else targets.index_select(0, of_targets)

    return gather


def _in_numpy(job: NetJob) -> Gather:
    inputs, targets, rows = job.data()
    if targets is None:
        targets = inputs.reshape(len(inputs), -1)

    def gather(steps: Any) -> tuple[Any, Any]:
        chosen = rows[steps % len(rows)]
        return np.take(inputs, chosen[..., 0, :], axis=0), np.take(targets, chosen[..., 1, :], axis=0)

    return gather


def all_batches(backend: str, job: NetJob) -> Any:
    if backend != "tensorflow":
        batch_of = batch_gatherer(backend, job)
        return (batch_of(step) for step in job.step_numbers())
    import tensorflow as tf

    if job.device != "cpu":
        trial.describe(notes=[FED_FROM_HOST])
    inputs, targets, rows = job.data(mmap=True)

    def gather(both: Any) -> tuple[Any, Any]:
        x = tf.gather(inputs, both[0])
        return x, tf.reshape(x, (job.batch_size, -1)) if targets is None else tf.gather(targets, both[1])

    with tf.device("CPU"):
        inputs = tf.constant(inputs)
        if targets is not None:
            targets = tf.constant(targets)
    return tf.data.Dataset.from_tensor_slices(rows).repeat().take(job.steps or -1).map(gather).prefetch(2)
