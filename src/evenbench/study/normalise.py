"""Puts a study's workloads and contenders into one form: a list of mappings with known names."""

from __future__ import annotations

from typing import Any

from evenbench.errors import SettingError, suggest
from evenbench.study.document import Document, KeyPath
from evenbench.study.schema import fold_keys
from evenbench.workloads import Workload, workloads


def normalise(document: Document) -> None:
    document.data = fold_keys(document.data, ())
    for section in ("workloads", "contenders", "sites"):
        entries = document.data.get(section) or []
        entries = entries if isinstance(entries, list) else [entries]
        document.data[section] = [_as_mapping(entry, (section, i)) for i, entry in enumerate(entries)]
    document.data["workloads"] = [one for entry in document.data["workloads"] for one in _members(entry)]
    params = document.data.get("params") or {}
    if not isinstance(params, dict):
        raise SettingError(("params",), "needs names and values, as in `params: {lr: 0.01}`.")
    document.data["params"] = {str(key): value for key, value in params.items()}


def _members(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """A group's name stands for its workloads, each with those of its settings that it has."""
    group = [one for one in workloads().values() if one.group == str(entry.get("name")).strip().lower()]
    known = {key for one in group for key in one.settings.model_fields}
    return [
        {key: value for key, value in entry.items() if key in one.settings.model_fields or key not in known}
        | {"name": one.name}
        for one in group
    ] or [entry]


def workload_of(entry: dict[str, Any], path: KeyPath) -> Workload:
    key = "use" if entry.get("use") else "name"
    name = str(entry.get(key) or "").strip().lower()
    if name in workloads():
        return workloads()[name]
    if key == "name" and "layers" in entry:
        return workloads()["net"]
    if not name:
        raise SettingError(path, f"a workload needs a `name`. {suggest('', workloads())}")
    raise SettingError((*path, key), f"unknown workload {entry[key]!r}. {suggest(name, workloads())}")


def name_of(contender: dict[str, Any]) -> str:
    return str(contender.get("name") or contender.get("command") or contender.get("use") or contender.get("url") or "")


def _as_mapping(entry: Any, path: KeyPath) -> dict[str, Any]:
    if isinstance(entry, str):
        return {"name": entry}
    if isinstance(entry, dict):
        return fold_keys(entry, path)
    raise SettingError(path, f"needs a name, or a mapping such as {{name: …}}, but is {entry!r}.")
