"""Keeps `3.10` as it was typed until it is known whether text or a number is meant."""

from __future__ import annotations

import re
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

LEADING_ZERO = re.compile(r"0\d+")


class Spelled(str):
    """The text of a scalar whose value would be written otherwise, such as `3.10`, `1e3`, `010` or `True`."""

    value: bool | int | float


def spelled(text: str, value: bool | int | float) -> Any:
    """Return the value, with its text where that could not be had back from it."""
    if text == str(value).lower():
        return value
    both = Spelled(text)
    both.value = value
    return both


def as_meant(given: Any, annotation: Any = Any) -> Any:
    """Return plain data, with each `Spelled` as its text where the annotation asks for text, and else as its value."""
    kinds = _alternatives(annotation)
    if isinstance(given, Spelled):
        # Where anything may stand, nobody writes a number as `007`.
        is_code = not {int, float} & set(kinds) and LEADING_ZERO.fullmatch(given)
        items = _inner(kinds, list)  # One item may stand for a list of it.
        return str(given) if kinds == [str] or _alternatives(items) == [str] or is_code else given.value
    if isinstance(given, list):
        is_sweep = not any(get_origin(kind) is list for kind in kinds)
        return [as_meant(item, annotation if is_sweep else _inner(kinds, list)) for item in given]
    if not isinstance(given, dict):
        return given
    if list(given) == ["sweep"] and isinstance(given["sweep"], list):
        return {"sweep": [as_meant(choice, annotation) for choice in given["sweep"]]}
    return {_key(key): as_meant(value, _inner(kinds, dict)) for key, value in given.items()}


def settled(given: Any, annotations: dict[str, Any]) -> Any:
    """Apply `as_meant` to a mapping key by key, or to each mapping of a sweep."""
    if isinstance(given, list):
        return [settled(choice, annotations) for choice in given]
    if not isinstance(given, dict):
        return as_meant(given)
    if list(given) == ["sweep"]:
        return {"sweep": settled(given["sweep"], annotations)}
    folded = {key: str(key).lower().replace("-", "_") for key in given}
    return {str(key): as_meant(value, annotations.get(folded[key], Any)) for key, value in given.items()}


def annotations_of(model: type[BaseModel]) -> dict[str, Any]:
    return {key: field.annotation for key, field in model.model_fields.items()}


def _key(key: Any) -> Any:
    return str(key) if isinstance(key, Spelled) else key


def _alternatives(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, but for None."""
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) if member is not NoneType for kind in _alternatives(member)]
    return [annotation]


def _inner(kinds: list[Any], container: type) -> Any:
    """Return the annotation of a list's items or a dict's values."""
    return next((get_args(kind)[-1] for kind in kinds if get_origin(kind) is container), Any)
