"""Connects `model.fit` to the trial API without making it wait for each step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from evenbench.callbacks.fit_clock import FitClock, ScriptsLoop


class StepCounter(keras.callbacks.CallbackList):
    """Takes the place of fit's whole list of callbacks."""

    def __init__(self, model: Any, weights: Callable[[Any], Any], predict: Callable[[Any], Any] | None) -> None:
        super().__init__(add_history=True, model=model)
        graded = (lambda: predict(self.model)) if predict else None
        self.clock = FitClock(self, weights, ScriptsLoop(graded))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Do nothing: nobody reads the step's logs, so they are not fetched."""
