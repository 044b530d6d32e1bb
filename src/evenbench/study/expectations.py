"""Read `expect`, which may be written as sentences or as mappings."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from typing import Any

from pydantic import Field, JsonValue

from evenbench.errors import SettingError, suggest
from evenbench.records.acceptance import Expectation
from evenbench.records.metrics import spec_of
from evenbench.records.plan import Comparison
from evenbench.study.document import KeyPath
from evenbench.study.schema import Config, Name, Text, fold_keys, validate
from evenbench.util.units import parse_duration, parse_size

SENTENCE = re.compile(r"\s*(\w+)\s*(>=?|≥|at least|<=?|≤|at most)\s*(\S.*)", re.I)
FORM = "needs a metric and a limit, as in `mfu >= 0.38` or {metric: mfu, at_least: 0.38}."
AT_LEAST = (">", ">=", "≥", "at least")
SYNONYMS = {"min": "at_least", "max": "at_most"}


class ExpectConfig(Config):
    metric: Name = Field(description="Name one, such as mfu")
    at_least: Text | None = None
    at_most: Text | None = None
    workload: Name | None = None
    contender: Name | None = None
    params: dict[str, JsonValue] = Field({}, description="Only the rows with these settings")
    across_nodes: bool | None = Field(None, description="Only the rows of several nodes or, if false, of one")


def expectations_of(given: list[Any], comparisons: list[Comparison]) -> list[Expectation]:
    found = []
    for index, entry in enumerate(given):
        path = ("expect", index)
        for fields in _spelt_out(entry, path):
            keys = validate(ExpectConfig, {SYNONYMS.get(key, key): value for key, value in fields.items()}, path)
            metric = keys.metric.strip().lower()
            limits = {key: _number(text, metric, path) for key in SYNONYMS.values() if (text := getattr(keys, key))}
            if not limits:
                raise SettingError(path, FORM)
            found.append(Expectation.model_validate(keys.model_dump() | limits | {"metric": metric}))
            _settle_names(found[-1], comparisons, path)
    return found


def _spelt_out(entry: Any, path: KeyPath) -> list[dict[str, Any]]:
    """Turn a sentence, or a mapping from metrics to limits, into mappings of `ExpectConfig`'s keys."""
    match = SENTENCE.fullmatch(entry) if isinstance(entry, str) else None
    if match:
        metric, relation, limit = match.groups()
        return [{"metric": metric, "at_least" if relation.lower() in AT_LEAST else "at_most": limit}]
    if not isinstance(entry, dict):
        raise SettingError(path, FORM)
    fields = fold_keys(entry, path)
    if fields.keys() & {*ExpectConfig.model_fields, *SYNONYMS}:
        return [fields]
    return [
        fold_keys(limit, path) | {"metric": name} if isinstance(limit, dict) else _spelt_out(f"{name} {limit}", path)[0]
        for name, limit in fields.items()
    ]


def _number(text: str, metric: str, path: KeyPath) -> float:
    with suppress(ValueError):
        number = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
        if math.isfinite(number):
            return number
    with suppress(ValueError):
        if spec_of(metric).unit in ("B", "B/s"):
            return parse_size(text.strip().removesuffix("/s"))
        if spec_of(metric).unit == "s":
            return parse_duration(text)
    raise SettingError(path, f"{text!r} is no limit for {metric}. Write a number, or one such as 38%, 20ms or 300GB/s.")


def _settle_names(expected: Expectation, comparisons: list[Comparison], path: KeyPath) -> None:
    """Spell its names as the study does, and refuse one that no row could have."""
    contenders = [contender for comparison in comparisons for contender in comparison.contenders]
    names_with_sweeps = {contender.name for contender in contenders}
    known = {
        "workload": {comparison.workload or "" for comparison in comparisons},
        "contender": names_with_sweeps | {name.partition("[")[0] for name in names_with_sweeps},
    }
    for key, names in known.items():
        if given := getattr(expected, key):
            if not (name := next((name for name in names if name.lower() == given.strip().lower()), None)):
                raise SettingError((*path, key), f"the study has no {key} {given!r}. {suggest(given, names)}")
            setattr(expected, key, name)
    for key, value in expected.params.items():
        with suppress(ValueError):
            expected.params[key] = value = parse_size(value) if key.endswith("_bytes") else value
        if all(contender.params.get(key) != value for contender in contenders):
            raise SettingError((*path, "params"), f"no row has {key}={value}. Give a setting that one has.")
