"""Connects `model.fit` to the trial API without making it wait for each step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from evenbench import trial


def backend_name() -> str:
    return str(keras.backend.backend())


class StepCounter(keras.callbacks.CallbackList):
    """Takes the place of fit's whole list of callbacks.

    Keras calls an ordinary per-batch callback either after fetching the step's logs, which stalls the
    device, or on another thread, where it could not pause training.
    """

    def __init__(self, model: Any, weights: Callable[[Any], Any], predict: Callable[[Any], Any] | None) -> None:
        super().__init__(add_history=True, model=model)
        self.weights_of, self.predict_with = weights, predict
        self.last_logs: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        # Reading `self.model` makes the JAX backend copy its running state back into the model.
        predict = self.predict_with
        trial.begin(lambda: self.weights_of(self.model), self.wait, (lambda: predict(self.model)) if predict else None)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.last_logs = logs
        trial.step_done()

    def on_train_end(self, logs: Any = None) -> None:
        trial.end()
        super().on_train_end(logs)

    def wait(self) -> None:
        backend = backend_name()
        if backend == "jax":
            import jax

            jax.block_until_ready(self.last_logs)
        elif backend == "tensorflow":
            import tensorflow as tf

            tf.test.experimental.sync_devices()
        else:
            import torch

            getattr(torch, self.model.weights[0].value.device.type).synchronize()
