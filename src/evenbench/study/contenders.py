"""Checks a study's contenders and expands their sweeps."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Container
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
from evenbench.util.redaction import redactor

#: Tells whether a workload's setting takes a list as one value, which is then no sweep.
TakesList = Callable[[str], bool]


@dataclass(frozen=True)
class DeclaredContender:
    """A contender as the study gives it, before it is fitted to a workload."""

    name: str
    config: ContenderConfig
    path: KeyPath


def declared_contenders(
    mappings: list[dict[str, Any]], defaults: dict[str, Any], folder: Path | None, param_takes_list: TakesList
) -> list[DeclaredContender]:
    """Check the study's contenders, and return one for each combination of their sweeps.

    `folder` is None if they will run on another machine, whose interpreters can't be looked for.
    """
    found: dict[str, DeclaredContender] = {}
    for index, mapping in enumerate(mappings):
        path = ("contenders", index)
        if str(mapping.get("name")).startswith(("http://", "https://")):
            mapping = {"url": mapping["name"]} | mapping
        for values, label in _variants(defaults | mapping, param_takes_list, path):
            config = validate(ContenderConfig, values, path)
            name = _without_secrets(_resolve_runner(config, path), config) + label
            if config.ref and "ref=" not in label and config.name in (None, config.command):
                name += f"[ref={config.ref}]"
            if name in found and "name" in mapping and len(mapping) > 1:
                raise SettingError((*path, "name"), f"two contenders are named {name!r}. Rename one.")
            # The same contender twice shows what noise alone looks like.
            name = _unused_name(name, found)
            if folder:
                _resolve_paths(config, folder, path)
            found[name] = DeclaredContender(name, config, path)
            check_size(len(found), ("contenders",))
    return list(found.values())


def _without_secrets(name: str, config: ContenderConfig) -> str:
    """Redact a name as the command or the address that it is, since ids and file names are made from it."""
    if name.strip() == (config.command or "").strip():
        return redactor.redact_command(name)
    return str(redactor.redact_field("url" if name.strip() == config.url else "name", name))


def _unused_name(name: str, taken: Container[str]) -> str:
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name} #{number}"
    return candidate


def _resolve_paths(config: ContenderConfig, folder: Path, path: KeyPath) -> None:
    if config.python:
        config.python = _find_python(config.python, folder, (*path, "python"))
    if config.image and config.image.endswith((".sif", ".sqsh")) and "://" not in config.image:
        config.image = os.path.abspath(folder / typed_path(config.image))


def _variants(mapping: dict[str, Any], param_takes_list: TakesList, path: KeyPath) -> list[tuple[dict[str, Any], str]]:
    """Return each combination of a contender's sweeps, with the suffix that tells it from the others."""
    variants = []
    combinations, swept = expand(mapping, partial(takes_list, ContenderConfig), path)
    for values in combinations:
        given_params = values.get("params") or {}
        if not isinstance(given_params, dict):
            raise SettingError((*path, "params"), "needs names and values, as in `params: {lr: 0.01}`.")
        param_combinations, swept_params = expand(given_params, param_takes_list, (*path, "params"))
        check_size(len(combinations) * len(param_combinations), path)
        for params in param_combinations:
            differing = {key: values[key] for key in swept} | {key: params[key] for key in swept_params}
            if "headers" in swept:
                differing["headers"] = redactor.redact_field("headers", values["headers"])
            shown = redactor.redact_field("params", differing)
            label = ", ".join(f"{key}={value}" for key, value in shown.items())
            variants.append((values | {"params": params}, f"[{label}]" if label else ""))
    return variants


def _resolve_runner(config: ContenderConfig, path: KeyPath) -> str:
    """Fill in `use` and `options`, and return the contender's name."""
    name = name_of(config.model_dump())
    if config.url and not config.command and (config.use or config.packages or config.python or config.image):
        raise SettingError((*path, "url"), "names a server that is running already. Leave out what would start one.")
    if config.price and not config.url:
        raise SettingError((*path, "price"), "is for a `url` on other hardware. Give the site the price.")
    if config.use or not (config.command or config.url):
        key = "use" if config.use else "name"
        typed = config.use or name
        config.use = typed.strip().lower()
        if not typed:
            raise SettingError(path, "a contender needs a `name`, `use`, `command` or `url`.")
        if config.use not in definitions():
            advice = suggest(typed, definitions())
            if key == "name":
                advice += " Your own needs a `command`."
            raise SettingError((*path, key), f"unknown contender {typed!r}. {advice}")
        if name == typed:
            name = config.use
    _check_combination(config, path)
    _resolve_options(config, path)
    return name


def _check_combination(config: ContenderConfig, path: KeyPath) -> None:
    if config.python and config.packages:
        raise SettingError((*path, "packages"), "`python` installs nothing. Give `packages` or `python`.")
    if config.image and (config.python or config.packages or config.image.startswith("-")):
        raise SettingError((*path, "image"), "needs an image's name, and goes with neither `python` nor `packages`.")
    if config.mounts and not (config.image and all(map(os.path.isabs, config.mounts))):
        raise SettingError((*path, "mounts"), "is for a contender with an `image`, and takes paths that start with /.")
    families = definitions()[config.use].families.values() if config.use else ()
    if config.nodes != 1 and not config.command and not any(family.spans_nodes for family in families):
        raise SettingError(
            (*path, "nodes"), "is for torch, torch-ddp, torch-fsdp or a `command`. This one uses one node."
        )


def _resolve_options(config: ContenderConfig, path: KeyPath) -> None:
    """Check the options that are given, and add the runner's defaults."""
    options = definitions()[config.use].options if config.use and not config.command else {}
    # `--set jax.KEY` files a key that it does not know under `params`.
    config.options |= {key: config.params.pop(key) for key in options if key in config.params}
    for key, value in config.options.items():
        if key not in options:
            raise SettingError((*path, "options", key), f"unknown option {key!r}. {suggest(key, options)}")
        is_switch = isinstance(options[key], bool) or options[key] == "auto"
        if is_switch and not isinstance(value, bool) and value != options[key]:
            raise SettingError((*path, "options", key), f"{key} should be true or false, but is {value!r}.")
    config.options = options | config.options


def _find_python(name: str, folder: Path, path: KeyPath) -> str:
    target = folder / typed_path(name)
    if target.is_dir():
        target = target / "bin" / "python"
    found = shutil.which(target)
    if not found and "/" not in name:
        found = shutil.which(name)
    if not found:
        raise SettingError(path, f"no interpreter {name!r}. Give the path of a Python or of its environment.")
    return os.path.abspath(found)
