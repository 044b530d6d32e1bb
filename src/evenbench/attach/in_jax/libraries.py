"""Puts the hooks into Optax and Flax. Inside a compiled function they run once, while it is traced."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import jax

from evenbench import trial
from evenbench.attach.in_jax import eager
from evenbench.attach.in_jax.graph import UPDATE_SCOPE
from evenbench.attach.in_jax.hooks import replace
from evenbench.attach.in_jax.training import training

#: Optax's optimisers, by the names that PyTorch and Keras give them.
OPTIMISERS = {
    "adadelta": "Adadelta",
    "adafactor": "Adafactor",
    "adagrad": "Adagrad",
    "adam": "Adam",
    "adamax": "Adamax",
    "adamw": "AdamW",
    "lamb": "Lamb",
    "lion": "Lion",
    "radam": "RAdam",
    "rmsprop": "RMSprop",
    "sgd": "SGD",
}


def hook_optax(optax: Any) -> None:
    replace(optax, "apply_updates", _watching_updates)
    for function, name in OPTIMISERS.items():
        if hasattr(optax, function):
            replace(optax, function, functools.partial(_noting_settings, name))
    update = optax.MultiSteps.update

    @functools.wraps(update)
    def accumulate(self: Any, *args: Any, **kwargs: Any) -> Any:
        training.seen["every"] = self._every_k_schedule
        return update(self, *args, **kwargs)

    optax.MultiSteps.update = accumulate


def hook_equinox(equinox: Any) -> None:
    replace(equinox, "apply_updates", _watching_updates)
    _hook_dropout(equinox.nn.Dropout, "p", "inference")


def hook_flax(flax: Any) -> None:
    """For `flax.linen` and `flax.nnx`, whose dropout is alike."""
    _hook_dropout(flax.Dropout, "rate", "deterministic")
    attention = inspect.getmodule(flax.dot_product_attention)
    replace(attention, "dot_product_attention_weights", _noting_attention_dropout)


def _watching_updates(apply_updates: Any) -> Any:
    first = next(iter(inspect.signature(apply_updates).parameters))

    def watching_updates(*args: Any, **kwargs: Any) -> Any:
        if not eager.is_eager():
            with jax.named_scope(UPDATE_SCOPE):
                return apply_updates(*args, **kwargs)
        weights = args[0] if args else kwargs.pop(first)
        return eager.update(lambda current: apply_updates(current, *args[1:], **kwargs), weights)

    return watching_updates


def _noting_settings(name: str, make: Any) -> Any:
    def make_noting(*args: Any, **kwargs: Any) -> Any:
        optimiser = make(*args, **kwargs)
        given = inspect.signature(make).bind(*args, **kwargs)
        given.apply_defaults()
        settings = _settings(name, given.arguments)

        @functools.wraps(optimiser.update)
        def update(*args: Any, **kwargs: Any) -> Any:
            training.uses_optax = True
            training.see_optimiser(settings)
            return optimiser.update(*map(training.replaced, args), **kwargs)

        return optimiser._replace(update=update)

    return make_noting


def _settings(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """List each setting's values as the PyTorch hooks do. One that is computed on the device is left out."""
    named: dict[str, list[Any]] = {
        "learning_rate": [given.get("learning_rate")],
        "weight_decay": [given.get("weight_decay")],
        "momentum": [given["b1"], given.get("b2")] if "b1" in given else [given.get("momentum") or 0.0],
        "adam_epsilon": [given.get("eps")],
    }
    settings: dict[str, Any] = {"optimiser": [name]}
    for key, values in named.items():
        if all(isinstance(value, (int, float)) for value in values):
            settings[key] = sorted(set(map(float, values)))
    if callable(given.get("learning_rate")):
        settings["schedule"] = given["learning_rate"]
    return settings


def _hook_dropout(dropout: Any, rate_name: str, switch: str) -> None:
    call = dropout.__call__

    @functools.wraps(call)
    def noting_call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_off = args[1] if len(args) > 1 else kwargs.get(switch)
        if is_off is None:
            is_off = getattr(self, switch, None)
        if _switches_off(getattr(self, rate_name), is_off) and args:
            return args[0]
        return call(self, *args, **kwargs)

    dropout.__call__ = noting_call


def _noting_attention_dropout(attend: Any) -> Any:
    signature = inspect.signature(attend)

    def noting_attend(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        if _switches_off(given.arguments.get("dropout_rate", 0.0), given.arguments.get("deterministic", False)):
            given.arguments["deterministic"] = True
        return attend(*given.args, **given.kwargs)

    return noting_attend


def _switches_off(rate: Any, is_off: Any) -> bool:
    """Note the rate of a dropout that is on, and tell whether this trial does without it."""
    if is_off is not False or not isinstance(rate, (int, float)) or not rate:
        return False
    training.seen.setdefault("dropout", set()).add(float(rate))
    return trial.checking
