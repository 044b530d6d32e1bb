"""Notes what a Keras script's models predict, until it turns out to train."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

import numpy as np

from evenbench import trial
from evenbench.attach import loop, outputs
from evenbench.attach.in_keras import tf_functions, wrapping
from evenbench.attach.in_keras.model import layers_of, parameters, precision

_seen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_nudged: set[int] = set()


def install(keras: Any) -> None:
    for name in ("predict", "predict_on_batch", "__call__"):
        wrapping.wrap(keras.Model, name, functools.partial(_predict, keras))
    if _note not in tf_functions.after_inference:
        tf_functions.after_inference.append(_note)
    if wrapping.backend(keras) == "torch":
        _stop_pytorch_hooks()


def _is_checked() -> bool:
    return not loop.current().begun and not loop.is_scripts_own()


def _predict(keras: Any, predict: Any, model: Any, *arguments: Any, **named: Any) -> Any:
    if not wrapping.is_outermost() or not _is_checked() or named.get("training") is True:
        return predict(model, *arguments, **named)
    if wrapping.is_tracing(keras):
        if wrapping.backend(keras) == "tensorflow":
            _on_traced_model(model)
        return predict(model, *arguments, **named)
    _prepare(model)
    with wrapping.in_charge():
        result = predict(model, *arguments, **named)
    _note((arguments[:1], named.get("x")), result)
    return result


@loop.guarded
def _on_traced_model(model: Any) -> None:
    tf_functions.on_traced_model()
    with sys.modules["tensorflow"].init_scope():
        _prepare(model)


@loop.guarded
def _prepare(model: Any) -> None:
    if id(model) in _seen or not model.built:
        return
    _seen[id(model)] = model
    lower = precision(layers_of([model]))
    if lower != "fp32":
        outputs.precision = lower
    if share := trial.job.get("nudge"):
        dice = np.random.Generator(np.random.PCG64(0))
        for variable in parameters(model):
            if id(variable) not in _nudged and "float" in str(variable.dtype):
                _nudged.add(id(variable))
                values = variable.numpy()
                variable.assign((values * (1 + share * (2 * dice.random(values.shape) - 1))).astype(values.dtype))


@loop.guarded
def _note(inputs: Any, result: Any) -> None:
    if _is_checked() and _has_values(result):
        loop.note_outputs(result, inputs if _has_values(inputs) else None)


def _has_values(nest: Any) -> bool:
    """False for the symbols from which a model is built, and for what is not plainly arrays, such as a data set."""
    if isinstance(nest, (dict, list, tuple)):
        members = nest.values() if isinstance(nest, dict) else nest
        return all(_has_values(member) for member in members if member is not None)
    kind = type(nest).__name__
    is_torch_array = kind == "Tensor" and not getattr(nest, "is_meta", True)
    is_array = is_torch_array or kind in ("ndarray", "EagerTensor", "ArrayImpl")
    return is_array and any(word in str(nest.dtype) for word in ("float", "int", "bool"))


def _stop_pytorch_hooks() -> None:
    """Keras's layers are PyTorch's modules too, and would be noted twice."""
    module = sys.modules.get("evenbench.attach.in_pytorch.training")
    if module is not None:
        for stop in module.training.when_training_shows:
            stop()
