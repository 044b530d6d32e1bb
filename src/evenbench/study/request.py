"""Joins what the user gave (a study, workloads, flags) into one document."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, SettingError, suggest
from evenbench.loadgen.headers import parse_headers
from evenbench.loadgen.target import SCORING, Address
from evenbench.study.document import Document, KeyPath, fold, parse_yaml, read_document
from evenbench.study.normalise import name_of, normalise, workload_of
from evenbench.study.schema import ContenderConfig, StudyConfig
from evenbench.study.sites import choose_sites
from evenbench.util.files import typed_path
from evenbench.workloads import Workload, workloads

STUDY_SETTINGS = set(StudyConfig.model_fields) - {"name", "workloads", "contenders", "sites", "params"}
TEXT_KEYS = ("name", "command", "python", "image", "price", "url", "served_as", "ref", "project")
#: What `evenbench load` runs, and a tune of an engine.
SERVER_WORKLOAD = "llm-serve"
Source = str | os.PathLike[str] | Mapping[str, Any] | Sequence[str]


@dataclass(frozen=True)
class Request:
    """What the user asked to run, by flags or through the Python API."""

    #: A study's path or its content, or the names of workloads.
    study: Source = ()
    contenders: Sequence[str] = ()
    commands: Sequence[str] = ()
    #: As `KEY=VALUE` or `CONTENDER.KEY=VALUE`.
    settings: Sequence[str] = ()
    sites: Sequence[str] = ()
    #: Top-level keys, where None leaves the study's own.
    flags: Mapping[str, Any] = field(default_factory=dict)


def document_for(request: Request) -> Document:
    document = _open(request.study)
    try:
        normalise(document)
        _choose_contenders(document, request)
        choose_sites(document, request.sites)
        for key, value in request.flags.items():
            if value is not None:
                put(document, (key,), value, f"--{key}")
        if request.flags.get("price") is not None:
            for index in range(len(document.data["sites"])):
                put(document, ("sites", index, "price"), request.flags["price"], "--price")
        if request.flags.get("attach") is False:
            for index, mapping in enumerate(document.data["contenders"]):
                if "attach" in mapping:
                    put(document, ("contenders", index, "attach"), False, "--no-attach")
        for setting in request.settings:
            _apply_setting(document, setting)
    except SettingError as error:
        raise document.located(error) from None
    return document


def document_for_load(url: str, model: str, settings: Mapping[str, Any]) -> Document:
    """Return the study for a load of one server: one contender, and one round unless the settings say otherwise."""
    name = re.split(r"[/?#]", re.sub(r"^\w+://", "", url.strip()))[0].rpartition("@")[2] or "server"
    study = {"name": "load", "workloads": [SERVER_WORKLOAD], "contenders": [name]}
    document = Document(study, "load", Path.cwd())
    normalise(document)
    put(document, ("contenders", 0, "url"), url, "URL")
    put(document, ("contenders", 0, "served_as"), model, "--model")
    settings = dict(settings)
    if header := settings.pop("header", None):
        try:
            put(document, ("contenders", 0, "headers"), parse_headers(header), "--header")
        except (ValueError, TypeError) as error:
            raise InputError(f"--header: {error}.") from None
    with suppress(ValueError):  # A bad URL is refused with its place.
        endpoint = Address.parse(url).endpoint
        if endpoint in SCORING:
            settings.setdefault("endpoint", endpoint)
    places: dict[str, KeyPath] = {key: (key,) for key in ("rounds", "price")}
    places |= {"api_key_env": ("contenders", 0, "api_key_env"), "timeout": ("workloads", 0, "stall")}
    for key, value in {"model": model, "rounds": 1, "tokenizer": "none", **settings}.items():
        given = os.fspath(value) if isinstance(value, os.PathLike) else value
        put(document, places.get(key, ("workloads", 0, key)), given, f"--{key.replace('_', '-')}")
    return document


def _open(study: Source) -> Document:
    if isinstance(study, Mapping):
        return Document(copy.deepcopy(dict(study)), "study", Path.cwd(), {(): "study"})
    names = [os.fspath(study)] if isinstance(study, str | os.PathLike) else list(study)
    files = [name for name in names if name.lower() not in workloads() and _is_like_a_file(name)]
    if files and len(names) > 1:
        raise InputError(f"give either one study file or names of workloads, not {' and '.join(names)}.")
    if files:
        return read_document(typed_path(files[0]))
    return Document({"workloads": names}, "+".join(names).lower() or "commands", Path.cwd())


def _is_like_a_file(name: str) -> bool:
    return "/" in name or name.lower().endswith((".yaml", ".yml", ".json")) or os.path.exists(name)


def _choose_contenders(document: Document, request: Request) -> None:
    """Apply `-c`, which picks among the study's contenders or names built-in ones, and `--cmd`, which adds commands."""
    declared = document.data["contenders"]
    places = dict(document.places)
    if request.contenders:
        indices = {name_of(mapping).lower(): index for index, mapping in enumerate(declared)}
        document.mark(("contenders",), "-c")
        chosen: list[dict[str, Any]] = []
        document.data["contenders"] = chosen
        for name in request.contenders:
            index = indices.get(name.lower())
            path = ("contenders", len(chosen))
            chosen.append({"name": name} if index is None else copy.deepcopy(declared[index]))
            old = ("contenders", index)
            document.places |= {(*path, *key[2:]): line for key, line in places.items() if key[:2] == old}
    for command in request.commands:
        document.mark(("contenders", len(document.data["contenders"])), "--cmd")
        document.data["contenders"].append({"command": command})
    if not document.data["contenders"] and document.data["workloads"] and not places:
        usual = dict.fromkeys(name for workload in _workloads_in(document) for name in workload.contenders)
        document.data["contenders"] = [{"name": name} for name in usual]


def _apply_setting(document: Document, setting: str) -> None:
    place = f"--set {setting}"
    # A contender that is named after its command may hold "=" and "." itself.
    names = [name_of(mapping) for mapping in document.data["contenders"]]
    owners = [name for name in names if setting.lower().startswith(f"{name.lower()}.")]
    owner = max(owners, key=len, default=None)
    assignment = setting[len(owner) + 1 :] if owner else setting
    key, equals, text = assignment.partition("=")
    key = key.strip()
    if not equals or not key:
        raise InputError(f"{place}: write KEY=VALUE, as in --set epochs=2.")
    names_files = _names_files(document, key)
    value = _parse_value(key, text.strip(), place, names_files)
    paths: list[KeyPath]
    if owner is not None:
        tail = _path_in_contender(key)
        paths = [("contenders", index, *tail) for index, name in enumerate(names) if name == owner]
    elif "." in key:
        name = key.partition(".")[0]
        raise InputError(f"{place}: no contender is named {name!r}. {suggest(name, names)}")
    else:
        paths = _paths_of_setting(document, key, place)
    if names_files:
        value = list(map(_from_here, value)) if isinstance(value, list) else _from_here(value)
    for path in paths:
        put(document, path, value, place)


def _path_in_contender(key: str) -> KeyPath:
    """Return where `--set CONTENDER.KEY` goes: a key of the contender, one within such a key, or its `params`."""
    section, dot, inner = key.partition(".")
    if fold(section) not in ContenderConfig.model_fields:
        return ("params", key)
    return (fold(section), inner) if dot else (fold(key),)


def _workloads_in(document: Document) -> Iterator[Workload]:
    for index, mapping in enumerate(document.data["workloads"]):
        yield workload_of(mapping, ("workloads", index))


def _names_files(document: Document, key: str) -> bool:
    return any(fold(key) in workload.path_keys for workload in _workloads_in(document))


def _from_here(value: Any) -> Any:
    """Make a path absolute: one that is typed in a shell starts from here, not from the study."""
    return os.path.abspath(value) if isinstance(value, str) and os.path.exists(value) else value


def _paths_of_setting(document: Document, key: str, place: str) -> list[KeyPath]:
    """Return every place in the study that `--set KEY` changes."""
    named = list(_workloads_in(document))
    fields = [workload.settings.model_fields for workload in named]
    if fold(key) == "devices" and named and all(workload.works_in_steps for workload in named):
        return [("devices",)]  # There a list makes contenders, which are checked against each other.
    paths: list[KeyPath] = [("workloads", index, fold(key)) for index, known in enumerate(fields) if fold(key) in known]
    if key in document.data["params"]:
        paths.append(("params", key))
    if not paths and fold(key) in STUDY_SETTINGS:
        return [(fold(key),)]
    if not paths and named:
        valid = STUDY_SETTINGS.union(document.data["params"], *fields)
        raise InputError(f"{place}: unknown setting {key!r}. {suggest(key, valid)}")
    return paths or [("params", key)]


def _parse_value(key: str, text: str, place: str, names_files: bool) -> Any:
    if fold(key) in TEXT_KEYS or (names_files and not text.startswith("[")) or key.startswith("env."):
        return text
    if re.fullmatch(r"[\w.+-]+(,[\w.+-]+)+", text):
        advice = f"For a sweep, write --set '{key}=[{text.replace(',', ', ')}]'. Write a single number without commas."
        raise InputError(f"{place}: the comma is ambiguous. {advice}")
    if "#" in text and not text.startswith(("[", "{", "'", '"')):  # YAML would take the rest for a comment.
        return text
    return parse_yaml(text, place)


def put(document: Document, path: KeyPath, value: Any, place: str) -> None:
    """Set a value in the document, and record the flag that it came from."""
    level: Any = document.data
    for part in path[:-1]:
        if isinstance(level, dict):
            # A copy, since an alias may share the mapping with another contender.
            level[part] = copy.copy(level.get(part)) or {}
        level = level[part]
    if not isinstance(level, dict):
        raise InputError(f"{place}: {path[-2]} has no keys of its own.")
    level[path[-1]] = value
    document.mark(path, place)
