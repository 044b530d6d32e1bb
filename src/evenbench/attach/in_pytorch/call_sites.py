"""Finds the user's own line behind a call, so that a tune can say which line to edit."""

from __future__ import annotations

import os
import sys
from typing import Any, Iterator

LIBRARIES = ("site-packages", "dist-packages")


def site_of_call() -> dict[str, Any]:
    """Return the nearest line of the user's, and whether it made the call itself and not through a library."""
    frames = list(_frames())
    for frame in frames:
        if not _is_library(frame):
            is_direct = all(_package(inner) in ("torch", "evenbench") for inner in frames[: frames.index(frame)])
            return {**_site(frame), "is_direct": is_direct}
    return {}


def site_of_variable(value: Any) -> dict[str, Any]:
    """Return the outermost running line of the user's at which a variable holds this value, with its name."""
    found: dict[str, Any] = {}
    for frame in _frames():
        name = None if _is_library(frame) else _name_in(frame.f_locals, value)
        if name:
            found = {**_site(frame), "name": name}
    return found or site_of_call()


def _name_in(variables: Any, value: Any) -> str | None:
    for name, held in variables.items():
        if held is value and name != "self":
            return str(name)
    for name, held in variables.items():
        # By type and `vars`, since anything else might wake a lazy object.
        if name == "self" or hasattr(type(held), "named_children"):
            members = getattr(held, "__dict__", {})
            for attribute, member in {**members, **members.get("_modules", {})}.items():
                if member is value and attribute.isidentifier():
                    return f"{name}.{attribute}"
    return None


def _frames() -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _package(frame: Any) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _is_library(frame: Any) -> bool:
    path = frame.f_code.co_filename
    is_installed = any(folder in path.split(os.sep) for folder in LIBRARIES)
    is_pythons = path.startswith((os.path.dirname(os.__file__) + os.sep, "<frozen"))
    return is_installed or is_pythons or _package(frame) in ("torch", "evenbench")


def _site(frame: Any) -> dict[str, Any]:
    path = os.path.abspath(frame.f_code.co_filename)
    return {"file": path, "line": frame.f_lineno}
