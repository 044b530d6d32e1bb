"""Keeps a trial's writes in a folder of its own.

In the harness's mount namespace the kernel does that. Elsewhere Python's file functions and the usual native writers
are redirected, and other writes are stopped where they can be seen.
"""

from __future__ import annotations

import errno
import os
from typing import Any, Callable

from evenbench.attach.containment import buckets
from evenbench.attach.containment.patching import FRAMEWORKS, replace_in_os, settings
from evenbench.attach.imports import when_imported

_is_redirected = False


def install() -> None:
    if not settings:
        return
    buckets.install()
    # A process that a daemon starts for the trial is outside its namespace.
    if settings["has_namespace"] and os.path.ismount(settings["folder"]):
        _allow_moves_between_mounts()
    elif settings["expects_training"]:
        _redirect()
    else:  # Other programs can't see redirected writes, so a command that may never train is left alone for now.
        for name in FRAMEWORKS:
            when_imported(name, lambda _: _redirect())


def _redirect() -> None:
    global _is_redirected
    if _is_redirected:
        return
    _is_redirected = True
    from evenbench.attach.containment import builtin_files, landlock, native_files
    from evenbench.attach.containment.view import View

    folder = settings["folder"]
    view = View(folder, settings["real"], settings["study"])
    _use_temporary_folder(f"{folder}/tmp")
    writable = [*settings["writable"], *settings["real"], "/dev", "/proc"]
    if not landlock.allow_writes_only_in(writable, f"{folder}/unrestricted"):
        builtin_files.stop_other_writes(view)
    builtin_files.redirect(view)
    native_files.redirect(view)
    _allow_moves_between_mounts()


def _use_temporary_folder(folder: str) -> None:
    """Temporary files must be real, for compilers and sockets. A TMPDIR that the user set may hold their data."""
    os.environ.setdefault("TMPDIR", folder)
    os.putenv("TMPDIR", folder)
    when_imported("tempfile", lambda tempfile: setattr(tempfile, "tempdir", folder))


def _allow_moves_between_mounts() -> None:
    """Folders of one disk may be on several mounts for a trial, and an overlay can't rename a real folder."""
    for name in ("rename", "replace"):
        replace_in_os(name, _or_by_copying(getattr(os, name)))


def _or_by_copying(rename: Callable[..., None]) -> Callable[..., None]:
    def move(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            _move_by_copying(os.fsdecode(src), os.fsdecode(dst))

    return move


def _move_by_copying(source: str, target: str) -> None:
    import shutil

    if os.path.isdir(source) and not os.path.islink(source):
        if os.path.lexists(target):
            os.rmdir(target)
        shutil.copytree(source, target, symlinks=True)
        shutil.rmtree(source)
        return
    if os.path.lexists(target):
        os.remove(target)
    shutil.copy2(source, target, follow_symlinks=False)
    os.remove(source)
