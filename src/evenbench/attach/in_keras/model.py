"""Reads the weights and the settings of Keras's models and optimisers."""

from __future__ import annotations

import math
from typing import Any, Iterable

from evenbench import trial
from evenbench.attach.loop import MOST_FROZEN_VALUES, PRECISIONS
from evenbench.callbacks.fit_clock import inner_optimizer, named_variables


class Watched:
    """The weights that the harness is shown: those of every model that has trained so far."""

    def __init__(self) -> None:
        self.by_shapes: dict[Any, list[Any]] = {}
        self.names: dict[Any, list[str]] = {}

    def add(self, variables: list[Any]) -> None:
        known = {id(variable) for group in self.by_shapes.values() for variable in group}
        new = list({id(variable): variable for variable in variables if id(variable) not in known}.values())
        if not new:
            return
        # A model like an earlier one, as in cross-validation, takes its place and its names.
        shapes = tuple(tuple(variable.shape) for variable in new)
        if shapes not in self.names:
            prefix = f"model{len(self.names) + 1}/" if self.names else ""
            self.names[shapes] = [prefix + name for name in named_variables(new)]
        self.by_shapes[shapes] = new

    def weights(self) -> dict[str, Any]:
        return {name: each for key, group in self.by_shapes.items() for name, each in zip(self.names[key], group)}


watched = Watched()


def layers_of(models: Iterable[Any]) -> list[Any]:
    return [layer for model in models for layer in model._flatten_layers()]


def parameters(model: Any) -> list[Any]:
    """Return the weights that are trained or frozen, without running statistics."""
    trained = set(map(id, trained_weights(model)))
    frozen = frozen_weights([model])
    if _values(frozen) <= MOST_FROZEN_VALUES:
        trained.update(map(id, frozen))
    return [variable for variable in model.weights if id(variable) in trained] if trained else []


def trained_weights(model: Any) -> list[Any]:
    try:
        return list(model.trainable_weights)
    except ValueError:  # Keras 2, until the model is built.
        return []


def frozen_weights(models: list[Any]) -> list[Any]:
    trained = {id(variable) for model in models for variable in trained_weights(model)}
    frozen = {}
    for layer in layers_of(models):
        made_to_train = getattr(layer, "_trainable_weights", None) or getattr(layer, "_trainable_variables", ())
        frozen.update({id(variable): variable for variable in made_to_train if id(variable) not in trained})
    return list(frozen.values())


def model_settings(models: list[Any]) -> dict[str, Any]:
    layers = layers_of(models)
    rates: set[float] = set()
    for layer in layers:
        names = ["rate"] if "Dropout" in type(layer).__name__ else ["dropout", "_dropout", "recurrent_dropout"]
        rates.update(float(rate) for rate in map(vars(layer).get, names) if isinstance(rate, (int, float)) and rate)
    return {"dropout": sorted(rates), "frozen": _values(frozen_weights(models)), "precision": precision(layers)}


def precision(layers: list[Any]) -> str:
    dtypes = {str(layer.compute_dtype) for layer in layers}
    return next((name for dtype, name in PRECISIONS.items() if dtype in dtypes), "fp32")


def optimizer_settings(optimizers: list[Any]) -> dict[str, Any]:
    """List each setting's values as the PyTorch hooks do. Reading the learning rate waits for the device."""
    found: dict[str, set[Any]] = {}
    for outer in map(inner_optimizer, filter(None, optimizers)):
        for optimizer in getattr(outer, "optimizers", [outer]):
            for name, values in _settings(optimizer).items():
                found.setdefault(name, set()).update(values)
    return {name: sorted(values) for name, values in found.items()}


def _settings(optimizer: Any) -> dict[str, list[Any]]:
    has_betas = hasattr(optimizer, "beta_1")
    attributes = {
        "weight_decay": ["weight_decay"],
        "momentum": ["beta_1", "beta_2"] if has_betas else ["momentum"],
        "adam_epsilon": ["epsilon"],
    }
    settings: dict[str, list[Any]] = {"optimiser": [type(optimizer).__name__]}
    for name, keys in attributes.items():
        values = [getattr(optimizer, key, "absent") or 0.0 for key in keys if not _is_variable(optimizer, key)]
        if values and all(isinstance(value, (int, float)) for value in values):
            settings[name] = [float(value) for value in values]
    rate = _learning_rate(optimizer)
    return settings if rate is None else {**settings, "learning_rate": [rate]}


def _is_variable(optimizer: Any, key: str) -> bool:
    return hasattr(getattr(optimizer, key, None), "assign")


def _learning_rate(optimizer: Any) -> float | None:
    rate: Any = getattr(optimizer, "_learning_rate", None)
    if rate is None:  # One of Keras 2's legacy optimisers.
        rate = getattr(optimizer, "learning_rate", None)
    if hasattr(rate, "get_config"):
        # A schedule gives another rate for each step, and only an untimed trial can wait for all of them.
        if not trial.checking:
            return None
        rate = rate(getattr(optimizer, "_iterations", optimizer.iterations))
    if rate is None or callable(rate):
        return None
    value = rate.numpy() if hasattr(rate, "assign") else rate
    # It is kept as float32, whose digits are those that the script wrote.
    return float(f"{float(value):.7g}")


def _values(variables: list[Any]) -> int:
    return sum(math.prod(variable.shape) for variable in variables)
