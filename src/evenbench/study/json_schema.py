"""The JSON Schema of a study, for editors, made from the models that check it."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from evenbench.envs.catalog import definitions
from evenbench.study.schema import ConditionsConfig, ContenderConfig, DiffConfig, StudyConfig, TuneConfig
from evenbench.study.site_config import KINDS
from evenbench.workloads import workloads


def study_schema() -> dict[str, Any]:
    workload_keys = {key: {"type": "string"} for key in ("name", "use")}
    for workload in workloads().values():
        workload_keys |= _sweepable(workload.settings)
    properties = _properties(StudyConfig) | _sweepable(ConditionsConfig)
    sections = {
        "workloads": (sorted(workloads()), workload_keys),
        "contenders": (sorted(definitions()), _sweepable(ContenderConfig)),
    }
    for section, (names, keys) in sections.items():
        properties[section]["items"] = {"anyOf": [{"enum": names}, _closed(keys)]}
    properties["diff"] = _closed(_properties(DiffConfig)) | {"required": ["base"]}
    properties["tune"] = _closed(_properties(TuneConfig))
    # A site may take any of its keys from the user's config.
    properties["sites"]["items"] = {
        "anyOf": [{"type": "string"}, *(_closed(_properties(config)) for config in KINDS.values())]
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "evenbench study",
        **_closed(properties),
        "$defs": {"JsonValue": {}},
    }


def _properties(model: type[BaseModel]) -> dict[str, Any]:
    properties = model.model_json_schema()["properties"]
    return {key: _without_title(schema) for key, schema in properties.items()}


def _without_title(schema: dict[str, Any]) -> dict[str, Any]:
    return {keyword: value for keyword, value in schema.items() if keyword != "title"}


def _sweepable(model: type[BaseModel]) -> dict[str, Any]:
    """Return a model's properties, each of which may also be a sweep."""
    properties = {}
    for key, schema in _properties(model).items():
        notes = {name: schema.pop(name) for name in ("description", "default") if name in schema}
        values = {"type": "array", "items": schema, "minItems": 1}
        sweep = _closed({"sweep": values}) | {"required": ["sweep"]}
        forms = [schema, sweep] if schema.get("type") == "array" else [schema, values, sweep]
        properties[key] = notes | {"anyOf": forms}
    return properties


def _closed(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}
