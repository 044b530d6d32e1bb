"""Counts and times the steps of Keras's `fit`. It imports no Keras, so that it serves `keras` and `tf_keras` alike."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from evenbench import trial


class ScriptsLoop:
    """The trial API, for a script that joins by itself. `attach.loop` has the same functions for one that does not."""

    def __init__(self, predict: Callable[[], Any] | None = None) -> None:
        self.predict = predict

    def begin(self, weights: Callable[[], Any], sync: Callable[[], Any], total: int | None = None) -> None:
        trial.begin(weights, sync, self.predict, total)

    def step_done(self, count: int = 1) -> None:
        trial.step_done(count)

    def stop_clock(self) -> None:
        trial.end()

    def start_clock(self) -> None:
        trial.begin()


class FitClock:
    """Hooks into fit's whole list of callbacks, and keeps validation and the callbacks off the clock.

    Keras calls an ordinary per-batch callback either after fetching the step's logs, which stalls the
    device, or on another thread, where it could not pause training.
    """

    def __init__(self, hooks: Any, weights: Callable[[Any], Any], loop: Any, stops_each_step: bool = False) -> None:
        self.hooks = hooks
        self.model = hooks.model
        self.weights = weights
        self.loop = loop
        self.stops_each_step = stops_each_step
        #: Called with the logs at the end of each step, before it is counted.
        self.on_step: Callable[[Any], None] | None = None
        self.last_logs: Any = None
        self.wait = waiter(self.model, lambda: self.last_logs)
        params = getattr(hooks, "params", None) or {}
        self.batches: int | None = params.get("steps")
        self.batches_per_call = steps_per_execution(self.model)
        self.batches_per_step = accumulated_batches(self.model.optimizer)
        self.total: int | None = (self.batches or 0) * params.get("epochs", 0) // self.batches_per_step or None
        self.batches_in_epoch = 0
        self.batches_done = 0
        self.keras_epoch_begin = hooks.on_epoch_begin
        self.keras_batch_end = hooks.on_train_batch_end
        hooks.on_epoch_begin = self.on_epoch_begin
        hooks.on_train_batch_end = self.on_train_batch_end
        hooks.on_test_begin = self.off_the_clock(hooks.on_test_begin)
        hooks.on_epoch_end = self.off_the_clock(hooks.on_epoch_end)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.keras_epoch_begin(epoch, logs)
        self.batches_in_epoch = 0
        if self.batches_per_step > 1 or self.batches_per_call > 1:
            self.batches_done = applied_batches(self.model.optimizer)
        # Reading `hooks.model` makes the JAX backend copy its running state back into the model.
        self.loop.begin(lambda: self.weights(self.hooks.model), self.wait, total=self.total)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.last_logs = logs
        batches = self.batches_in_call()
        steps_before = self.batches_done // self.batches_per_step
        self.batches_in_epoch += batches
        self.batches_done += batches
        if steps := self.batches_done // self.batches_per_step - steps_before:
            self.step_done(steps, logs)
        # Validation is set up before any hook says so.
        is_last = self.batches is not None and self.batches_in_epoch >= self.batches
        if is_last or self.stops_each_step:
            self.loop.stop_clock()
        self.keras_batch_end(batch, logs)
        if self.stops_each_step and not is_last:
            self.loop.start_clock()

    def batches_in_call(self) -> int:
        if self.batches_per_call == 1:
            return 1
        if self.batches is not None:
            return min(self.batches_per_call, self.batches - self.batches_in_epoch)
        # Only the optimiser knows where data of unknown length ran out.
        applied = applied_batches(self.hooks.model.optimizer) - self.batches_done
        return applied if 0 < applied < self.batches_per_call else self.batches_per_call

    def step_done(self, steps: int, logs: Any) -> None:
        if self.on_step is not None:
            self.on_step(logs)
        was_running = getattr(self.model, "_jax_state_synced", True) is False
        self.loop.step_done(steps)
        if was_running and self.model._jax_state_synced:
            # The harness may have set weights. Where the data ends now, Keras takes them from here once more.
            for kind in ("trainable_variables", "non_trainable_variables"):
                self.model._jax_state[kind] = [variable.value for variable in getattr(self.model, kind)]

    def off_the_clock(self, hook: Callable[..., None]) -> Callable[..., None]:
        def stop_and_call(*arguments: Any, **named: Any) -> None:
            self.loop.stop_clock()
            hook(*arguments, **named)

        return stop_and_call


def calls_back_in_line(hooks: Any) -> bool:
    """Tell whether a batch's callbacks run on fit's own thread, where they have fetched its logs, and so waited."""
    return bool(getattr(hooks, "_should_call_train_batch_hooks", not getattr(hooks, "_async_train", False)))


def steps_per_execution(model: Any) -> int:
    given = getattr(model, "_steps_per_execution", None)  # Keras 2 has a variable.
    return int(getattr(model, "steps_per_execution", None) or 1) if given is None else int(given.numpy())


def inner_optimizer(optimizer: Any) -> Any:
    """Return the optimiser inside one that scales the loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def accumulated_batches(optimizer: Any) -> int:
    return getattr(inner_optimizer(optimizer), "gradient_accumulation_steps", None) or 1


def applied_batches(optimizer: Any) -> int:
    """Read an optimiser's count of the gradients that it was given, which waits for the device."""
    inner = inner_optimizer(optimizer)
    counter = getattr(inner, "_iterations", None)
    if counter is None:
        counter = getattr(inner, "iterations", None)
    return 0 if counter is None else int(counter.numpy())


def backend_of(owner: Any) -> str:
    """Return the backend of a model or an optimiser."""
    is_tf_keras = any(base.__module__.startswith("tf_keras.") for base in type(owner).__mro__)
    return "tensorflow" if is_tf_keras else str(sys.modules["keras"].backend.backend())


def waiter(owner: Any, last_result: Callable[[], Any]) -> Callable[[], Any]:
    """Return a function that waits for the work queued by a model or an optimiser."""
    backend = backend_of(owner)
    if backend == "jax":
        return lambda: sys.modules["jax"].block_until_ready(last_result())
    if backend == "tensorflow":
        return getattr(sys.modules["tensorflow"].test.experimental, "sync_devices", lambda: None)
    devices = {variable.value.device.type for variable in owner.variables} - {"cpu"}
    return lambda: [getattr(sys.modules["torch"], device).synchronize() for device in devices]


def named_variables(variables: Any) -> dict[str, Any]:
    """Name variables by layer, alike in Keras 2 and 3, of which only one puts a Sequential's name in front."""
    paths = [getattr(variable, "path", variable.name).partition(":")[0].split("/") for variable in variables]
    while paths and all(len(path) > 2 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    named: dict[str, Any] = {}
    for index, variable in enumerate(variables):
        name = "/".join(paths[index])
        named[f"{name}.{index}" if name in named else name] = variable
    return named
