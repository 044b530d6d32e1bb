"""Makes a contender from git import its own checkout, and tells the harness where any contender's modules came from."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import re
import site
import sys
from importlib.machinery import PathFinder
from typing import Any

from evenbench import trial

MOST_MODULES = 200
INSTALLED = re.compile(r"/(site|dist)-packages(/|$)")
OURS = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))
#: Empty unless the contender comes from git.
settings: dict[str, Any] = trial.job.get("project") or {}
_modules_seen = 0
_reported: set[str] = set()


def install() -> None:
    if settings:
        sys.path[:] = [_in_checkout(folder) for folder in sys.path]
        if settings["installed"]:
            site.addsitedir(settings["installed"])
        sys.meta_path.insert(0, _OwnPackages())
    if trial.job["kind"] != "timing":
        atexit.register(_report)
        trial.before_pause.append(_report)


def _is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def _is_users(path: str) -> bool:
    """True for code in the user's own checkout, where an editable install points."""
    is_ours = any(_is_under(path, folder) for folder in (*OURS, settings["cache"]))
    return _is_under(path, settings["repository"]) and not is_ours and not INSTALLED.search(path)


def _in_checkout(folder: str) -> str:
    real = os.path.realpath(folder)
    if not os.path.isabs(folder) or not _is_users(real):
        return folder
    return str(settings["checkout"] + real[len(settings["repository"]) :])


class _OwnPackages:
    """Finds the project's packages in the checkout, where its environment has another version of them, or none."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        inside = None if path else _own_packages().get(name)
        if inside is None:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        usual = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        origin = os.path.realpath(usual.origin) if usual and usual.origin else ""
        is_other_version = _is_users(origin) or (usual and usual.origin in _copies()) or f"/src/{name}/" in origin
        if origin and (_is_under(origin, settings["checkout"]) or not is_other_version):
            return None
        return PathFinder.find_spec(name, [inside])


@functools.lru_cache(None)
def _own_packages() -> dict[str, str]:
    """Name the packages at the project's top and in its `src`, with the folder that holds each."""
    found = {}
    for folder in filter(os.path.isdir, (top + inner for top in settings["folders"] for inner in ("", "/src"))):
        for name in os.listdir(folder):
            if os.path.isfile(f"{folder}/{name}/__init__.py") or name.endswith(".py"):
                found[name.partition(".")[0]] = folder
    return found


@functools.lru_cache(None)
def _copies() -> dict[str, str | None]:
    """Name the installed files that are the project's, or were built from a folder, with that folder."""
    found: dict[str, str | None] = {}
    for folder in filter(os.path.isdir, filter(INSTALLED.search, sys.path)):
        for entry in os.listdir(folder):
            if not entry.endswith(".dist-info"):
                continue
            built_from = _folder_of(_read(f"{folder}/{entry}/direct_url.json"))
            is_project = re.sub(r"[_.]+", "-", entry.partition("-")[0].lower()) in settings.get("names", ())
            if built_from or is_project:
                # An editable install has only a finder here, whose name starts with an underscore.
                for file in re.findall(r"^([^_.].*\.(?:py|so)),", _read(f"{folder}/{entry}/RECORD"), re.M):
                    found[f"{folder}/{file}"] = None if is_project else built_from
    return found


def _read(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _folder_of(direct_url: str) -> str | None:
    if '"dir_info"' not in direct_url:
        return None
    from urllib.parse import unquote, urlsplit

    return str(unquote(urlsplit(json.loads(direct_url)["url"]).path))


def _file_of(module: Any) -> str | None:
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")  # Any other way may load a lazy module.
    except AttributeError:
        return None
    return file if isinstance(file, str) and os.path.isabs(file) else None


def _report() -> None:
    global _modules_seen
    if len(sys.modules) == _modules_seen:
        return
    _modules_seen = len(sys.modules)
    modules, copies = {}, {}
    for name, module in sys.modules.copy().items():
        file = _file_of(module)
        if not file or name == "__main__":
            continue
        if INSTALLED.search(file):
            if file in _copies():
                copies[name.partition(".")[0]] = _copies()[file]
        elif os.path.dirname(file) not in _reported and not any(_is_under(file, folder) for folder in OURS):
            _reported.add(os.path.dirname(file))
            modules[name] = file
    if modules or copies or settings:
        script = getattr(sys.modules["__main__"].__loader__, "path", None)  # Its `__file__` is gone by the exit.
        script = os.path.abspath(script) if script and not INSTALLED.search(script) else None
        imports = {"script": script, "modules": dict(list(modules.items())[:MOST_MODULES]), "copies": copies}
        with contextlib.suppress(OSError):  # A daemon may outlive its trial.
            trial._channel().send("describe", imports=imports)
