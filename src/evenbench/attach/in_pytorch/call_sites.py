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
    """Return a running line of the user's at which this value has a name, with that name."""
    frames = [frame for frame in _frames() if not _is_library(frame)]
    for frame in reversed(frames):  # An inner function may be called for each epoch.
        for name, held in frame.f_locals.items():
            if held is value and name != "self":
                return {**_site(frame), "name": name}
    for frame in frames:  # Further out, the attribute may not have been set yet.
        for name, held in frame.f_locals.items():
            for attribute, member in _members(held).items():
                if member is value and str(attribute).isidentifier():
                    return {**_site(frame), "name": f"{name}.{attribute}"}
    return site_of_call()


def _members(holder: Any) -> dict[str, Any]:
    try:
        members = dict(object.__getattribute__(holder, "__dict__"))  # Which wakes no lazy object.
    except (AttributeError, TypeError):
        return {}
    children = members.get("_modules")
    return {**members, **children} if isinstance(children, dict) else members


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
