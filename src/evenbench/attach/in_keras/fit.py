"""Puts the clock into every `fit` and `train_on_batch`, and notes what their steps do."""

from __future__ import annotations

from typing import Any

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.in_keras import late_start, wrapping
from evenbench.attach.in_keras.fit_notes import FitNotes
from evenbench.attach.in_keras.model import parameters, trained_weights, watched
from evenbench.attach.in_keras.training import training
from evenbench.callbacks.fit_clock import (
    FitClock,
    backend_of,
    calls_back_in_line,
    steps_per_execution,
)


class FitLoop:
    """The attached loop, for a model that TensorFlow may build only while it traces the first step."""

    stop_clock = staticmethod(loop.stop_clock)
    start_clock = staticmethod(loop.start_clock)

    def __init__(self, model: Any) -> None:
        self.is_built = model.built or backend_of(model) != "tensorflow"

    @loop.guarded
    def begin(self, weights: Any, sync: Any, total: int | None = None) -> None:
        if self.is_built:
            loop.begin(weights, sync, total=total)
        else:
            self.is_built = True
            late_start.put_off(lambda: loop.begin(weights, sync, total=total))

    @loop.guarded
    def step_done(self, count: int) -> None:
        if late_start.waiting is not None:  # Its step applies no optimiser of Keras's.
            late_start.begin_now()
        else:
            loop.step_done(count)


def install(keras: Any) -> None:
    wrapping.wrap(keras.Model, "fit", _fit)
    wrapping.wrap(keras.Model, "train_on_batch", _train_on_batch)
    wrapping.wrap(keras.callbacks.CallbackList, "on_train_begin", _on_train_begin)
    for name in ("evaluate", "predict"):
        wrapping.wrap(keras.Model, name, _evaluate)


def _fit(fit: Any, model: Any, *arguments: Any, **named: Any) -> Any:
    _prepare(model)
    with wrapping.in_charge():
        return fit(model, *arguments, **named)


@loop.guarded
def _prepare(model: Any) -> None:
    training.leave_to_fit(getattr(model, "optimizer", None))
    if trial.checking and steps_per_execution(model) > 1:
        model.steps_per_execution = 1
        model.train_function = None


def _on_train_begin(on_train_begin: Any, hooks: Any, *arguments: Any, **named: Any) -> None:
    # A `TrialCallback` among them puts in the script's own clock.
    on_train_begin(hooks, *arguments, **named)
    if not wrapping.is_outermost():
        _attach(hooks)


@loop.guarded
def _attach(hooks: Any) -> None:
    if not hasattr(hooks, "clock"):
        if loop.is_scripts_own():
            return
        hooks.clock = FitClock(hooks, _weights, FitLoop(hooks.model), calls_back_in_line(hooks))
    if trial.journal.is_kept and hooks.clock.on_step is None:
        hooks.clock.on_step = FitNotes(hooks).on_step


def _weights(model: Any) -> dict[str, Any]:
    watched.add(parameters(model))
    return watched.weights()


def _train_on_batch(train_on_batch: Any, model: Any, *arguments: Any, **named: Any) -> Any:
    if not wrapping.is_outermost():
        return train_on_batch(model, *arguments, **named)
    _before_batch(model)
    with wrapping.in_charge():
        logs = train_on_batch(model, *arguments, **named)
    _after_batch(model, (arguments[:2], named.get("x"), named.get("y")), logs)
    return logs


@loop.guarded
def _before_batch(model: Any) -> None:
    if getattr(model, "optimizer", None) is not None:
        training.before_update(model.optimizer, trained_weights(model))


@loop.guarded
def _after_batch(model: Any, batch: Any, logs: Any) -> None:
    loop.note_batch(batch)
    loss = logs.get("loss") if isinstance(logs, dict) else logs
    if loss is not None:
        loop.note_loss(loss[0] if isinstance(loss, list) else loss)
    training.before_update(model.optimizer, trained_weights(model))  # It may only now have been built.
    training.after_updates([(model.optimizer, 1)])


def _evaluate(evaluate: Any, model: Any, *arguments: Any, **named: Any) -> Any:
    if wrapping.is_outermost():
        training.on_evaluation()
    return evaluate(model, *arguments, **named)
