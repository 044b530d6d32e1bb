"""Counts the updates inside a `tf.function`, whose Python runs only while it is traced."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any, Callable

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.in_keras import late_start, wrapping
from evenbench.attach.in_keras.training import training
from evenbench.callbacks.fit_clock import applied_batches

#: Once so many calls have all made the same updates, later ones are taken to, since asking waits for the device.
STEADY_CALLS = 8


class Traced:
    """What a function was seen to do while it was traced."""

    def __init__(self) -> None:
        self.optimizers: dict[int, Any] = {}
        self.runs_model = False
        self.traces = 0
        self.gradients: list[int] | None = None
        self.calls_alike = 0
        self.is_irregular = False

    def applied(self, traces: int) -> list[tuple[Any, int]]:
        """Return the optimisers, each with the number of gradients that the last call gave it."""
        optimizers = list(self.optimizers.values())
        if traces != self.traces or self.is_irregular or self.calls_alike < STEADY_CALLS:
            gradients = [applied_batches(each) - training.applied[id(each)] for each in optimizers]
            self.is_irregular |= not all(gradients) or self.gradients not in (None, gradients)
            self.calls_alike += 1
            self.traces = traces
            self.gradients = gradients
        return list(zip(optimizers, self.gradients or ()))


_traced: weakref.WeakKeyDictionary[Any, Traced] = weakref.WeakKeyDictionary()
#: The outermost function whose call is open, if there is one.
_running: list[Any] = []
#: Each gets the inputs and the result of a function that runs a model and trains none.
after_inference: list[Callable[[Any, Any], None]] = []


@functools.lru_cache(maxsize=None)
def install() -> None:
    """Hook TensorFlow once, though both `keras` and `tf_keras` may be loaded."""
    from tensorflow.python.eager.backprop import GradientTape
    from tensorflow.python.eager.def_function import Function

    wrapping.wrap(Function, "__call__", _call)
    if hasattr(Function, "_initialize_uninitialized_variables"):
        wrapping.wrap(Function, "_initialize_uninitialized_variables", _initialize)
    if trial.journal.is_kept:
        wrapping.wrap(GradientTape, "gradient", _gradient)


def _initialize(initialize: Any, *arguments: Any, **named: Any) -> Any:
    with wrapping.in_charge():
        result = initialize(*arguments, **named)
    late_start.begin_if_ready()
    return result


def _is_eager() -> bool:
    return bool(sys.modules["tensorflow"].executing_eagerly())


def _call(call: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
    if _running or not wrapping.is_outermost() or not _is_eager():
        return call(function, *arguments, **named)
    if function in _traced:
        _before_call(_traced[function])
    _running.append(function)
    try:
        result = call(function, *arguments, **named)
    finally:
        _running.clear()
    if function in _traced:
        _after_call(function, (arguments, named), result)
    return result


@loop.guarded
def on_traced_update(optimizer: Any, variables: list[Any]) -> None:
    if not _running:
        return
    _traced.setdefault(_running[0], Traced()).optimizers[id(optimizer)] = optimizer
    with sys.modules["tensorflow"].init_scope():
        training.applied[id(optimizer)] = applied_batches(optimizer)
    if not training.has_begun and late_start.waiting is None:
        late_start.put_off(lambda: training.begin(optimizer, variables))


def on_traced_model() -> None:
    if _running:
        _traced.setdefault(_running[0], Traced()).runs_model = True


@loop.guarded
def _before_call(traced: Traced) -> None:
    for optimizer in traced.optimizers.values():
        training.before_update(optimizer, [])


@loop.guarded
def _after_call(function: Any, arguments: Any, result: Any) -> None:
    traced = _traced[function]
    if not traced.optimizers:
        for callback in after_inference:
            callback(arguments, result)
        return
    if late_start.waiting is not None:
        late_start.begin_now()
    applied = traced.applied(function.experimental_get_tracing_count())
    if trial.journal.is_kept and any(gradients for _, gradients in applied):
        tensorflow = sys.modules["tensorflow"]
        arrays = (tensorflow.Tensor, sys.modules["numpy"].ndarray)
        loop.note_batch([leaf for leaf in tensorflow.nest.flatten(arguments) if isinstance(leaf, arrays)])
        _note_loss(result.get("loss") if isinstance(result, dict) else result)
    training.after_updates(applied)


def _gradient(gradient: Any, tape: Any, target: Any, *arguments: Any, **named: Any) -> Any:
    if training.optimizers and wrapping.is_outermost() and _is_eager():
        _note_loss(target)
    return gradient(tape, target, *arguments, **named)


def _note_loss(loss: Any) -> None:
    if isinstance(loss, sys.modules["tensorflow"].Tensor) and loss.shape.rank == 0 and loss.dtype.is_floating:
        loop.note_loss(loss)
