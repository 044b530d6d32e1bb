"""Checks a study's contenders and expands their sweeps."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from evenbench.envs.catalog import definitions
from evenbench.errors import SettingError, suggest
from evenbench.study.document import KeyPath
from evenbench.study.normalise import name_of
from evenbench.study.schema import ContenderConfig, takes_list, validate
from evenbench.study.sweeps import check_size, expand
from evenbench.util.files import typed_path


@dataclass(frozen=True)
class Declared:
    name: str
    keys: ContenderConfig
    path: KeyPath


def declared_contenders(
    entries: list[dict[str, Any]], defaults: dict[str, Any], folder: Path | None, list_param: Callable[[str], bool]
) -> list[Declared]:
    """`folder` is None if they will run on another machine, whose interpreters can't be looked for."""
    found: dict[str, Declared] = {}
    for index, entry in enumerate(entries):
        path = ("contenders", index)
        if str(entry.get("name")).startswith(("http://", "https://")):
            entry = {"url": entry["name"]} | entry
        for values, label in _variants(defaults | entry, list_param, path):
            keys = validate(ContenderConfig, values, path)
            name = _resolve_runner(keys, path) + label
            if name in found and "name" in entry and len(entry) > 1:
                raise SettingError((*path, "name"), f"two contenders are named {name!r}. Rename one.")
            # The same contender twice shows what noise alone looks like.
            unique = (name if number == 1 else f"{name} #{number}" for number in range(1, len(found) + 2))
            name = next(candidate for candidate in unique if candidate not in found)
            if folder:
                keys.python = keys.python and _find_python(keys.python, folder, (*path, "python"))
                if keys.image and keys.image.endswith(".sif") and "://" not in keys.image:
                    keys.image = os.path.abspath(folder / typed_path(keys.image))
            found[name] = Declared(name, keys, path)
            check_size(len(found), ("contenders",))
    return list(found.values())


def _variants(
    entry: dict[str, Any], list_param: Callable[[str], bool], path: KeyPath
) -> list[tuple[dict[str, Any], str]]:
    variants = []
    combinations, swept = expand(entry, partial(takes_list, ContenderConfig), path)
    for values in combinations:
        params = values.get("params") or {}
        if not isinstance(params, dict):
            raise SettingError((*path, "params"), "needs names and values, as in `params: {lr: 0.01}`.")
        own_combinations, own_swept = expand(params, list_param, (*path, "params"))
        check_size(len(combinations) * len(own_combinations), path)
        for own in own_combinations:
            differing = {key: values[key] for key in swept} | {key: own[key] for key in own_swept}
            label = ", ".join(f"{key}={value}" for key, value in differing.items())
            variants.append((values | {"params": own}, f"[{label}]" if label else ""))
    return variants


def _resolve_runner(keys: ContenderConfig, path: KeyPath) -> str:
    """Fill in `use` and `options`, and return the contender's name."""
    name = name_of(keys.model_dump())
    if keys.url and not keys.command and (keys.use or keys.packages or keys.python or keys.image):
        raise SettingError((*path, "url"), "names a server that is running already. Leave out what would start one.")
    if keys.price and not keys.url:
        raise SettingError((*path, "price"), "is for a `url` on other hardware. Give the site the price.")
    if keys.use or not (keys.command or keys.url):
        typed, key = (keys.use, "use") if keys.use else (name, "name")
        keys.use = typed.strip().lower()
        if not typed:
            raise SettingError(path, "a contender needs a `name`, `use`, `command` or `url`.")
        if keys.use not in definitions():
            advice = suggest(typed, definitions()) + ("" if key == "use" else " Your own needs a `command`.")
            raise SettingError((*path, key), f"unknown contender {typed!r}. {advice}")
        name = keys.use if name == typed else name
    if keys.python and keys.packages:
        raise SettingError((*path, "packages"), "`python` installs nothing. Give `packages` or `python`.")
    if keys.image and (keys.python or keys.packages or keys.image.startswith("-")):
        raise SettingError((*path, "image"), "needs an image's name, and goes with neither `python` nor `packages`.")
    if keys.mounts and not (keys.image and all(map(os.path.isabs, keys.mounts))):
        raise SettingError((*path, "mounts"), "is for a contender with an `image`, and takes paths that start with /.")
    families = definitions()[keys.use].families.values() if keys.use else ()
    if keys.nodes != 1 and not keys.command and not any(family.spans_nodes for family in families):
        raise SettingError(
            (*path, "nodes"), "is for torch, torch-ddp, torch-fsdp or a `command`. This one uses one node."
        )
    options = definitions()[keys.use].options if keys.use and not keys.command else {}
    # `--set jax.KEY` files a key that it does not know under `params`.
    keys.options |= {key: keys.params.pop(key) for key in options if key in keys.params}
    for key, value in keys.options.items():
        if key not in options:
            raise SettingError((*path, "options", key), f"unknown option {key!r}. {suggest(key, options)}")
        is_switch = isinstance(options[key], bool) or options[key] == "auto"
        if is_switch and not isinstance(value, bool) and value != options[key]:
            raise SettingError((*path, "options", key), f"{key} should be true or false, but is {value!r}.")
    keys.options = options | keys.options
    return name


def _find_python(name: str, folder: Path, path: KeyPath) -> str:
    target = folder / typed_path(name)
    target = target / "bin" / "python" if target.is_dir() else target
    found = shutil.which(target) or ("/" not in name and shutil.which(name))
    if not found:
        raise SettingError(path, f"no interpreter {name!r}. Give the path of a Python or of its environment.")
    return os.path.abspath(found)
