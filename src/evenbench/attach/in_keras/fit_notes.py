"""Notes the batch, the loss and the settings of each step of a `fit`, without waiting for the device."""

from __future__ import annotations

import inspect
import sys
from typing import Any, Iterator

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.in_keras import without_noise
from evenbench.attach.in_keras.model import model_settings, optimizer_settings
from evenbench.callbacks.fit_clock import backend_of, steps_per_execution

BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class StepLoss:
    """Keras logs the mean since the epoch began. This is the last step's share, worked out when it is read."""

    def __init__(self, mean: Any, counts: list[Any], before: StepLoss | None) -> None:
        self.mean = mean
        self.counts = counts
        self.before = (before.mean, before.counts) if before else (0.0, [])

    def __float__(self) -> float:
        mean, count = float(self.mean), sum(map(float, self.counts))
        mean_before, count_before = float(self.before[0]), sum(map(float, self.before[1]))
        if count <= count_before:  # The model's own `train_step` logs the loss as it is.
            return mean
        return (mean * count - mean_before * count_before) / (count - count_before)


class FitNotes:
    def __init__(self, hooks: Any) -> None:
        self.hooks = hooks
        self.model = hooks.model
        self.backend = backend_of(self.model)
        self.has_stepped = False
        self.loss: StepLoss | None = None
        self.counters: list[Any] = []
        self.train_function: Any = None
        #: Only a callback can change the settings within an epoch.
        self.has_batch_callbacks = any(map(_acts_on_batches, hooks.callbacks))
        self.keras_epoch_begin = hooks.clock.keras_epoch_begin
        self.keras_batch_begin = hooks.on_train_batch_begin
        self.keras_train_end = hooks.on_train_end
        hooks.clock.keras_epoch_begin = self.on_epoch_begin
        hooks.on_train_end = self.on_train_end
        if self.has_batch_callbacks or trial.checking:
            hooks.on_train_batch_begin = self.on_batch_begin

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.keras_epoch_begin(epoch, logs)
        self.prepare_epoch()

    @loop.guarded
    def prepare_epoch(self) -> None:
        self.loss = None
        self.counters = []
        loop.note_settings(**model_settings([self.model]), **optimizer_settings([self.model.optimizer]))
        if self.model.train_function is not self.train_function and steps_per_execution(self.model) == 1:
            self.watch_batches()

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.keras_batch_begin(batch, logs)
        self.note_optimizer()

    @loop.guarded
    def note_optimizer(self) -> None:
        model = self.hooks.model if trial.checking else self.model
        # Until a callback has asked for the model, the JAX backend's state is not in it, and can't have changed.
        if getattr(model, "_jax_state_synced", True):
            loop.note_settings(**optimizer_settings([model.optimizer]))

    @loop.guarded
    def on_step(self, logs: Any) -> None:
        if not self.has_stepped:  # The model may only now have been built.
            self.has_stepped = True
            loop.note_settings(**model_settings([self.model]))
        if trial.checking:
            without_noise.note_what_was_drawn()
        mean: Any = logs.get("loss") if isinstance(logs, dict) else None
        if hasattr(mean, "shape") and not tuple(mean.shape):
            self.loss = StepLoss(mean.detach() if hasattr(mean, "detach") else mean, self.counts(), self.loss)
            loop.note_loss(self.loss)

    def counts(self) -> list[Any]:
        """Copy the number of samples in the running mean."""
        if not self.counters:
            trackers = [metric for metric in self.model.metrics if metric.name == "loss" and hasattr(metric, "count")]
            self.counters = [tracker.count for tracker in trackers]
            if self.backend == "jax":
                variables = list(map(id, self.model.metrics_variables))
                self.counters = [variables.index(id(counter)) for counter in self.counters]
        if self.backend == "jax":  # The next step is donated the state.
            return [self.model._jax_state["metrics_variables"][index] + 0 for index in self.counters]
        if self.backend == "torch":
            return [counter.value.detach().clone() for counter in self.counters]
        return [sys.modules["tensorflow"].convert_to_tensor(counter) for counter in self.counters]

    def watch_batches(self) -> None:
        """See the batches, where they pass through Python on their way to the step."""
        function = self.model.train_function
        if self.backend == "jax":
            self.train_function = lambda state, batches: function(state, _noted(batches))
        elif self.backend == "torch":
            self.train_function = lambda batches: function(list(_noted(iter(batches))))
        elif inspect.isfunction(function) and function.__name__ == "function":
            self.train_function = lambda batches: function(_next_noted(batches))
        else:
            return
        self.train_function.keras_function = function
        self.model.train_function = self.train_function

    def on_train_end(self, logs: Any = None) -> None:
        if self.train_function is not None and self.model.train_function is self.train_function:
            self.model.train_function = self.train_function.keras_function
        self.keras_train_end(logs)


def _acts_on_batches(callback: Any) -> bool:
    """True for a script's own callback with a hook for batches. None of Keras's changes a setting there."""
    hooks = (getattr(callback, name, None) for name in BATCH_HOOKS)
    return any(not getattr(hook, "__module__", "keras.").startswith(("keras.", "tf_keras.")) for hook in hooks)


_note_batch = loop.guarded(loop.note_batch)


def _noted(batches: Iterator[Any]) -> Iterator[Any]:
    if isinstance(batches, (list, tuple)):  # The batch itself, in the first releases of Keras 3.
        return batches
    return (_note_batch(batch) or batch for batch in batches)


def _next_noted(batches: Any) -> Any:
    """Keras's step takes any iterable. One for several devices is left to it."""
    if not isinstance(batches, sys.modules["tensorflow"].data.Iterator):
        return batches
    batch = next(batches)
    _note_batch(batch)
    return [batch]
