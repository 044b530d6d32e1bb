"""Puts a study's workloads and contenders into one form: a list of mappings with known names."""

from __future__ import annotations

from typing import Any

from evenbench.errors import SettingError, suggest
from evenbench.study.document import Document, KeyPath
from evenbench.study.schema import ContenderConfig, DiffConfig, StudyConfig, fold_keys
from evenbench.study.spelling import annotations_of, settled
from evenbench.workloads import Workload, workloads

#: What a workload with `layers` and a name of the user's own is based on.
CUSTOM_NET = "net"
#: Runners' options that are handed on as text.
TEXT_OPTIONS = {"args": list[str], "conf": dict[str, str], "quantization": str}


def normalise(document: Document) -> None:
    """Fold the document's keys, make each section a list of mappings, and expand groups of workloads."""
    document.data = fold_keys(document.data, ())
    for section in ("workloads", "contenders", "sites"):
        items = document.data.get(section) or []
        if not isinstance(items, list):
            items = [items]
        document.data[section] = [_as_mapping(item, (section, index)) for index, item in enumerate(items)]
    document.data["workloads"] = [member for mapping in document.data["workloads"] for member in _members(mapping)]
    params = document.data.get("params") or {}
    if not isinstance(params, dict):
        raise SettingError(("params",), "needs names and values, as in `params: {lr: 0.01}`.")
    document.data["params"] = {str(key): value for key, value in params.items()}


def settle_spelling(study: dict[str, Any]) -> None:
    """Make each `3.10` text or a number, as its key means it, so that labels have it and it travels as JSON.

    Sites are not sent, and are left to `validate`, which does the same.
    """
    settings: dict[str, Any] = dict(TEXT_OPTIONS)
    for index, mapping in enumerate(study["workloads"]):
        annotations = annotations_of(workload_of(mapping, ("workloads", index)).settings)
        study["workloads"][index] = settled(mapping, annotations | {"name": str})
        settings |= annotations
    for index, mapping in enumerate(study["contenders"]):
        nested = {key: settled(mapping[key], settings) for key in mapping.keys() & {"params", "options"}}
        study["contenders"][index] = settled(mapping | nested, annotations_of(ContenderConfig))
    if "diff" in study:
        study["diff"] = settled(study["diff"], annotations_of(DiffConfig))
    if "expect" in study:
        study["expect"] = settled(study["expect"], {"contender": str, "workload": str})
    top = {key: value for key, value in study.items() if key != "sites"}
    study |= settled(top, annotations_of(StudyConfig))


def _members(mapping: dict[str, Any]) -> list[dict[str, Any]]:
    """Expand a group's name into its workloads, each with those of the given settings that it has."""
    name = str(mapping.get("name")).strip().lower()
    group = [workload for workload in workloads().values() if workload.group == name]
    if not group:
        return [mapping]
    # A key that no member has is kept, so that it is reported as unknown.
    known = {key for workload in group for key in workload.settings.model_fields}
    members = []
    for workload in group:
        fields = workload.settings.model_fields
        settings = {key: value for key, value in mapping.items() if key in fields or key not in known}
        members.append(settings | {"name": workload.name})
    return members


def workload_of(mapping: dict[str, Any], path: KeyPath) -> Workload:
    """Return the installed workload that an item of a study's `workloads` is based on."""
    key = "use" if mapping.get("use") else "name"
    name = str(mapping.get(key) or "").strip().lower()
    if name in workloads():
        return workloads()[name]
    if key == "name" and "layers" in mapping:
        return workloads()[CUSTOM_NET]
    if not name:
        raise SettingError(path, f"a workload needs a `name`. {suggest('', workloads())}")
    raise SettingError((*path, key), f"unknown workload {mapping[key]!r}. {suggest(name, workloads())}")


def name_of(contender: dict[str, Any]) -> str:
    return str(contender.get("name") or contender.get("command") or contender.get("use") or contender.get("url") or "")


def _as_mapping(item: Any, path: KeyPath) -> dict[str, Any]:
    if isinstance(item, str):
        return {"name": item}
    if isinstance(item, dict):
        return fold_keys(item, path)
    raise SettingError(path, f"needs a name, or a mapping such as {{name: …}}, but is {item!r}.")
