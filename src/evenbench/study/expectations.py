"""Reads `expect`, which may be written as sentences or as mappings."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from typing import Any

from pydantic import Field, JsonValue

from evenbench.errors import SettingError, suggest
from evenbench.records.acceptance import Expectation
from evenbench.records.plan import Comparison
from evenbench.study.document import KeyPath
from evenbench.study.schema import Config, Name, Text, fold_keys, validate
from evenbench.util.units import parse_duration, parse_size

SENTENCE = re.compile(r"\s*(\w+)\s*(>=?|≥|at least|<=?|≤|at most)\s*(\S.*)", re.I)
FORM = "needs a metric and a limit, as in `mfu >= 0.38` or {metric: mfu, at_least: 0.38}."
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
    if isinstance(entry, str) and (match := SENTENCE.fullmatch(entry)):
        return [{"metric": match[1], "at_least" if match[2].lower() in ">= ≥ at least" else "at_most": match[3]}]
    if not isinstance(entry, dict):
        raise SettingError(path, FORM)
    if (fields := fold_keys(entry, path)).keys() & {*ExpectConfig.model_fields, *SYNONYMS}:
        return [fields]
    return [
        fold_keys(limit, path) | {"metric": name} if isinstance(limit, dict) else _spelt_out(f"{name} {limit}", path)[0]
        for name, limit in fields.items()
    ]


def _number(text: str, metric: str, path: KeyPath) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)):
            return number
    with suppress(ValueError):
        if "bytes" in metric:
            return parse_size(text.strip().removesuffix("/s"))
        if metric.endswith("_s") and not metric.endswith("_per_s"):
            return parse_duration(text)
    raise SettingError(path, f"{text!r} is no limit for {metric}. Write a number, or one such as 38%, 20ms or 300GB/s.")


def _settle_names(expected: Expectation, comparisons: list[Comparison], path: KeyPath) -> None:
    known = {
        "workload": {one.workload or "" for one in comparisons},
        "contender": {
            name for c in comparisons for one in c.contenders for name in (one.name, one.name.partition("[")[0])
        },
    }
    for key, names in known.items():
        if given := getattr(expected, key):
            if not (name := next((name for name in names if name.lower() == given.strip().lower()), None)):
                raise SettingError((*path, key), f"the study has no {key} {given!r}. {suggest(given, names)}")
            setattr(expected, key, name)
    for key, value in expected.params.items():
        with suppress(ValueError):
            expected.params[key] = value = parse_size(value) if key.endswith("_bytes") else value
        if all(one.params.get(key) != value for c in comparisons for one in c.contenders):
            raise SettingError((*path, "params"), f"no row has {key}={value}. Give a setting that one has.")
