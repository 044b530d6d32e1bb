"""The layers that a study may declare, and the reading of one declaration."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from evenbench.errors import SettingError, suggest

KeyPath = tuple[str | int, ...]
#: What a value must be, in words and as a test.
Rule = tuple[str, Callable[[Any], bool]]


def _is_whole(value: Any, least: int = 1) -> bool:
    return type(value) is int and least <= value < 2**31


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


WHOLE: Rule = "a whole number above zero", _is_whole
SWITCH: Rule = "true or false", lambda value: isinstance(value, bool)
POSITIVE: Rule = "a number above zero", lambda value: _is_number(value) and value > 0
LAYERS: Rule = "a list of layers", lambda value: isinstance(value, list) and bool(value)
WIDTH: Rule = (
    "a whole number above zero, `classes` or `inputs`",
    lambda value: _is_whole(value) or value in ("classes", "inputs"),
)
POOL = {"stride": WHOLE, "padding": ("`same`, or 0", lambda value: value in ("same", 0))}
#: Each kind's keys. Its own name is one, if it takes a value, as in `{conv: 20, kernel: 5}`.
KEYS: dict[str, dict[str, Rule]] = {
    "dense": {"dense": WIDTH, "bias": SWITCH},
    "conv": {
        "conv": WIDTH,
        "kernel": WHOLE,
        "stride": WHOLE,
        "padding": ("a number of pixels, or `same`", lambda value: value == "same" or _is_whole(value, 0)),
        "bias": SWITCH,
    },
    "maxpool": {"maxpool": WHOLE, **POOL},
    "avgpool": {"avgpool": WHOLE, **POOL},
    "batchnorm": {},
    "lrn": {
        "lrn": ("an odd number of channels", lambda value: _is_whole(value) and value % 2 == 1 and value < 1000),
        **dict.fromkeys(("alpha", "beta", "k"), POSITIVE),
    },
    "dropout": {"dropout": ("the share to drop, from 0 to below 1", lambda value: _is_number(value) and value < 1)},
    "embedding": {"embedding": WHOLE},
    "lstm": {"lstm": WHOLE, "sequences": SWITCH},
    "residual": {"residual": LAYERS, "shortcut": LAYERS},
    "rbm": {"rbm": WHOLE},
    "flatten": {},
    "relu": {},
    "tanh": {},
    "sigmoid": {},
}
MODIFIERS = {key for kind, keys in KEYS.items() for key in keys if key != kind}


def parse(declared: Any, path: KeyPath) -> tuple[str, dict[str, Any]]:
    """Return the layer's kind and its checked keys."""
    if isinstance(declared, dict):
        given = declared
    elif isinstance(declared, str):
        given = {declared: None}
    else:
        given = {repr(declared): None}
    fields = {_folded(str(key)): _folded(value) for key, value in given.items()}
    kind = next((key for key in fields if key in KEYS), None)
    if kind is None:
        name = next((key for key in fields if key not in MODIFIERS), "")
        advice = "The loss applies it already." if name == "softmax" else suggest(name, KEYS)
        raise SettingError(path, f"unknown layer {name[:60]!r}. {advice}")
    if kind not in KEYS[kind] and fields[kind] is None:
        del fields[kind]
    for key, value in fields.items():
        if key not in KEYS[kind]:
            raise SettingError((*path, key), f"{kind} takes no {key!r}. {suggest(key, KEYS[kind])}")
        needed, holds = KEYS[kind][key]
        if not holds(value):
            raise SettingError((*path, key), f"{key} needs {needed}, but is {str(value)[:60]!r}.")
    if kind == "conv" and "kernel" not in fields:
        raise SettingError(path, f"conv needs its kernel's size, as in {{conv: {fields[kind]}, kernel: 3}}.")
    return kind, fields


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value
