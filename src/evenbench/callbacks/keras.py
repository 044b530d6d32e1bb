"""Joins Keras's `fit` to evenbench: `model.fit(..., callbacks=[TrialCallback()])`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import keras

from evenbench import trial


class TrialCallback(keras.callbacks.Callback):
    """Counts fit's steps and shows its weights. Without the harness it does nothing."""

    def on_train_begin(self, logs: Any = None) -> None:
        if not trial.job:
            return
        # Keras gives a callback no other way to the list that calls it.
        callers = (caller.frame.f_locals.get("self") for caller in inspect.stack(0))
        hooks = next(caller for caller in callers if isinstance(caller, keras.callbacks.CallbackList))
        if not hasattr(hooks, "clock"):
            # Where a batch's callbacks run on fit's own thread, they have fetched its logs, and so waited for it.
            in_line = getattr(hooks, "_should_call_train_batch_hooks", not getattr(hooks, "_async_train", False))
            hooks.clock = FitClock(hooks, _trained_weights, None, stops_each_step=in_line)


class FitClock:
    """Hooks into fit's whole list of callbacks, and keeps validation and the callbacks off the clock.

    Keras calls an ordinary per-batch callback either after fetching the step's logs, which stalls the
    device, or on another thread, where it could not pause training.
    """

    def __init__(
        self,
        hooks: Any,
        weights: Callable[[Any], Any],
        predict: Callable[[Any], Any] | None,
        stops_each_step: bool = False,
    ) -> None:
        self.hooks = hooks
        self.weights = weights
        self.predict = predict
        self.stops_each_step = stops_each_step
        self.last_logs: Any = None
        params = getattr(hooks, "params", None) or {}
        self.batches: int | None = params.get("steps")
        fused = getattr(hooks.model, "steps_per_execution", None)
        calls = math.ceil((self.batches or 0) / (fused if isinstance(fused, int) else 1))
        self.total: int | None = calls * params.get("epochs", 0) or None
        self.keras_epoch_begin = hooks.on_epoch_begin
        self.keras_batch_end = hooks.on_train_batch_end
        hooks.on_epoch_begin = self.on_epoch_begin
        hooks.on_train_batch_end = self.on_train_batch_end
        hooks.on_test_begin = _off_the_clock(hooks.on_test_begin)
        hooks.on_epoch_end = _off_the_clock(hooks.on_epoch_end)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.keras_epoch_begin(epoch, logs)
        self.begin()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.last_logs = logs
        trial.step_done()
        # Validation is set up before any hook says so.
        is_last = self.batches is not None and batch + 1 >= self.batches
        if is_last or self.stops_each_step:
            trial.end()
        self.keras_batch_end(batch, logs)
        if self.stops_each_step and not is_last:
            self.begin()

    def begin(self) -> None:
        # Reading `hooks.model` makes the JAX backend copy its running state back into the model.
        hooks = self.hooks
        predict = self.predict
        graded = (lambda: predict(hooks.model)) if predict else None
        trial.begin(lambda: self.weights(hooks.model), self.wait, graded, self.total)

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

            getattr(torch, self.hooks.model.weights[0].value.device.type).synchronize()


def backend_name() -> str:
    return str(keras.backend.backend())


def _off_the_clock(hook: Callable[..., None]) -> Callable[..., None]:
    def stop_and_call(*arguments: Any, **named: Any) -> None:
        trial.end()
        hook(*arguments, **named)

    return stop_and_call


def _trained_weights(model: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for index, variable in enumerate(model.trainable_weights):
        name = getattr(variable, "path", variable.name)
        named[f"{name}.{index}" if name in named else name] = variable
    return named
