"""Keras's optimisers, changed where their formulas are not the other frameworks'."""

from __future__ import annotations

from typing import Any

import keras

from evenbench.runners.net_job import NetJob

ops = getattr(keras, "ops", keras.backend)


def dense(gradient: Any) -> Any:
    """Make a gradient dense.

    A sparse one has a slice for each use of a row, and the sum of their squares is not Adam's moment.
    """
    if keras.backend.backend() != "tensorflow":
        return gradient
    import tensorflow as tf

    return tf.convert_to_tensor(gradient)


class Rates(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, rates: Any) -> None:
        self.rates = rates.astype("float32")
        if keras.backend.backend() == "torch":  # Nothing is traced there, so each step would convert them.
            self.rates = ops.convert_to_tensor(self.rates)

    def __call__(self, step: Any) -> Any:
        take = getattr(ops, "take", None) or ops.gather
        return take(self.rates, ops.minimum(step, len(self.rates) - 1))


class PlainVelocity(keras.optimizers.SGD):
    """SGD whose velocity is free of the learning rate.

    Keras keeps the rate inside the velocity, which is other work once the rate changes.
    On PyTorch this updates one tensor at a time, where Keras's own takes them together.
    """

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        gradient = dense(gradient)
        stored = self.momentums[self._get_variable_index(variable)]
        velocity = ops.multiply(stored, self.momentum) + gradient
        self.assign(stored, velocity)
        self.assign_sub(variable, learning_rate * (gradient + self.momentum * velocity if self.nesterov else velocity))


def build_optimizer(job: NetJob) -> Any:
    rate = Rates(job.rates) if job.is_scheduled else job.lr
    if job.optimizer == "sgd":
        kind = PlainVelocity if job.is_scheduled and job.momentum else keras.optimizers.SGD
        return kind(rate, job.momentum, job.nesterov)
    # On PyTorch, Keras swaps in a faster class.
    usual: Any = type(keras.optimizers.Adam())

    class Adam(usual):
        """Adam with epsilon added after the second moment's correction. Keras adds it before, which this undoes."""

        epsilon = property(
            lambda self: job.epsilon * ops.sqrt(1 - job.beta2 ** ops.cast(self.iterations + 1, "float32")),
            lambda self, value: None,
        )

        def update_step(self, gradient: Any, *others: Any) -> None:
            super().update_step(dense(gradient), *others)

    return Adam(rate, job.momentum, job.beta2, weight_decay=job.decoupled_decay or None)
