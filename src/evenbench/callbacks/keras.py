"""Joins Keras's `fit` to evenbench: `model.fit(..., callbacks=[TrialCallback()])`."""

from __future__ import annotations

import inspect
from typing import Any

import keras

from evenbench import trial
from evenbench.callbacks.fit_clock import FitClock, ScriptsLoop, calls_back_in_line, named_variables


class TrialCallback(keras.callbacks.Callback):
    """Counts fit's steps and shows its weights. Without the harness it does nothing."""

    def on_train_begin(self, logs: Any = None) -> None:
        if not trial.job:
            return
        # Keras gives a callback no other way to the list that calls it.
        callers = (caller.frame.f_locals.get("self") for caller in inspect.stack(0))
        hooks = next(caller for caller in callers if isinstance(caller, keras.callbacks.CallbackList))
        if not hasattr(hooks, "clock"):
            hooks.clock = FitClock(hooks, _trained_weights, ScriptsLoop(), calls_back_in_line(hooks))


def backend_name() -> str:
    return str(keras.backend.backend())


def _trained_weights(model: Any) -> dict[str, Any]:
    return named_variables(model.trainable_weights)
