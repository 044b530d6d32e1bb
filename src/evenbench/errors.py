"""Errors that users see as a message, never as a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class EvenbenchError(Exception):
    """Something could not be done. The message gives the cause and the next step."""

    exit_status = 1


class UnavailableError(EvenbenchError):
    """This machine lacks a tool or can't reach a registry, which is no fault of the contender that needs it."""


class InputError(EvenbenchError):
    """A flag, a study or a file is wrong."""

    exit_status = 2


class SettingError(InputError):
    """A setting is wrong. The caller that knows where it was written adds the place to the message."""

    def __init__(self, path: tuple[str | int, ...], message: str) -> None:
        super().__init__(message)
        self.path = path


def suggest(name: object, valid: Iterable[str]) -> str:
    """Return a sentence with the nearest valid name, or else all of them."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
