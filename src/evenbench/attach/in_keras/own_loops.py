"""Hooks into Keras's optimisers, for loops that a script writes itself.

On the JAX backend such a loop has no variables, and the hooks into JAX find its steps.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from evenbench.attach import loop
from evenbench.attach.in_keras import late_start, tf_functions, wrapping
from evenbench.attach.in_keras.training import training


def install(keras: Any) -> None:
    training.model_classes += (keras.Model,)
    bases = [keras.optimizers.Optimizer]
    if not wrapping.is_keras_3(keras) and hasattr(keras.optimizers, "legacy"):
        bases.append(keras.optimizers.legacy.Optimizer)
    for base in dict.fromkeys(bases):
        wrapping.wrap(base, "__init__", _construct)
    if wrapping.backend(keras) == "jax":
        return
    method = "apply" if wrapping.is_keras_3(keras) else "apply_gradients"
    for kind in {kind for base in bases for kind in _with_subclasses(base) if kind is base or method in vars(kind)}:
        wrapping.wrap(kind, method, functools.partial(_apply, keras))
    wrapping.wrap(keras.Model, "__call__", functools.partial(_call_model, keras))
    if wrapping.backend(keras) == "tensorflow":
        tf_functions.install()


def _with_subclasses(kind: Any) -> list[Any]:
    return [kind, *(found for subclass in kind.__subclasses__() for found in _with_subclasses(subclass))]


def _construct(construct: Any, optimizer: Any, *arguments: Any, **named: Any) -> None:
    construct(optimizer, *arguments, **named)
    training.on_new_optimizer(optimizer)


def _apply(keras: Any, apply: Any, optimizer: Any, *arguments: Any, **named: Any) -> Any:
    is_counted = wrapping.is_outermost()
    if not arguments or (not is_counted and late_start.waiting is None):
        return apply(optimizer, *arguments, **named)
    is_tracing = wrapping.is_tracing(keras)
    if is_tracing and wrapping.backend(keras) != "tensorflow":
        return apply(optimizer, *arguments, **named)
    if wrapping.is_keras_3(keras):
        given = arguments[1] if len(arguments) > 1 else named.get("trainable_variables")
        variables = list(getattr(optimizer, "_trainable_variables", ()) if given is None else given)
        if isinstance(given, Iterator):
            arguments, named = (arguments[0], variables), {}
    else:
        pairs = list(arguments[0])
        arguments = (pairs, *arguments[1:])
        variables = [variable for _, variable in pairs]
    if is_counted:
        (tf_functions.on_traced_update if is_tracing else _before_update)(optimizer, variables)
    late_start.on_update(variables)
    with wrapping.in_charge():
        result = apply(optimizer, *arguments, **named)
    if is_counted and not is_tracing:
        _after_updates([(optimizer, 1)])
    return result


_before_update = loop.guarded(training.before_update)
_after_updates = loop.guarded(training.after_updates)


def _call_model(keras: Any, call: Any, model: Any, *arguments: Any, **named: Any) -> Any:
    if named.get("training") is True and wrapping.is_outermost() and not wrapping.is_tracing(keras):
        _before_forward_pass(model, arguments)
    return call(model, *arguments, **named)


@loop.guarded
def _before_forward_pass(model: Any, inputs: Any) -> None:
    """Begin before the first gradient is taken, since the harness may set the weights."""
    if not training.has_begun and training.optimizers and model.built and not loop.current().begun:
        training.begin(training.outer_optimizers[0], model.trainable_weights)
    if training.models and model is training.models[0]:
        loop.start_clock()
        loop.note_batch(inputs)
