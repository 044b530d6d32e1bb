"""What the parts that contain writes share: replacing functions, refusing a write, and telling the harness."""

from __future__ import annotations

import errno
import functools
import os
import sys
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator

from evenbench import trial
from evenbench.attach.imports import when_imported

#: The module of TensorFlow's functions for files and buckets.
GFILE = "tensorflow.python.lib.io._pywrap_file_io"
#: The harness's `folder` for this trial, and how to use it. Empty where the trial writes in place.
settings: dict[str, Any] = trial.job.get("writes") or {}
FRAMEWORKS = ("torch", "keras", "tensorflow", "jax")
_noted: set[str] = set()


def may_be_training() -> bool:
    """True if the harness expects this command to train, or this process has loaded a framework."""
    return settings["expects_training"] or any(name in sys.modules for name in FRAMEWORKS)


def refusal(target: str) -> PermissionError:
    return PermissionError(errno.EACCES, "evenbench stopped a write that it can't contain", target)


def note(text: str) -> None:
    """Add a note to the contender's row."""
    if text not in _noted:
        _noted.add(text)
        with open(f"{settings['folder']}/services/notes", "a", encoding="utf-8") as notes:
            notes.write(text + "\n")


def wrap(dotted: str, wrapper: Callable[..., Any]) -> None:
    """Once `module:Class.function` is imported, call `wrapper(function, *arguments)` in its place.

    A function that this version of the library lacks is left out.
    """
    module_name, _, attributes = dotted.partition(":")
    when_imported(module_name, lambda module: wrap_in(module, attributes, wrapper))


def wrap_in(owner: Any, attributes: str, wrapper: Callable[..., Any]) -> None:
    *owners, name = attributes.split(".")
    for attribute in owners:
        owner = getattr(owner, attribute, None)
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original, updated=() if isinstance(original, type) else ("__dict__",))
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    # A class's or a static method is bound already.
    is_bound = isinstance(owner, type) and isinstance(vars(owner).get(name), (classmethod, staticmethod))
    setattr(owner, name, staticmethod(wrapped) if is_bound else wrapped)


class _Unbound:
    """A function that does not become a method in a class, as built-in ones don't. Libraries rely on that."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self.__name__ = self.__qualname__ = name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


def replace_in_os(name: str, function: Callable[..., Any]) -> None:
    original = getattr(os, name)
    replacement = _Unbound(function, name)
    replacement.__module__ = "os"
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in abilities:
            abilities.add(replacement)
    setattr(os, name, replacement)
    # Until Python 3.10 pathlib keeps its own references.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    if accessor and getattr(accessor, name, None) is original:
        setattr(accessor, name, replacement)


@contextmanager
def with_errors_naming(path: Any) -> Iterator[None]:
    """Let an error name the script's path, and not the private one."""
    try:
        yield
    except OSError as error:
        with suppress(TypeError):
            error.filename = os.fspath(path)
        raise
