"""Make a trial's private writes real: all of them for a command that did not train, and otherwise its caches."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evenbench.system.process.mount_namespace import is_under

OVERLAY_MARKS = ("trusted.overlay.", "user.overlay.")


def apply_writes(folder: Path, under: Iterable[Path | str]) -> None:
    """Do to these real folders what the trial did to its view of them."""
    roots = [os.path.realpath(root) for root in under]
    for mark in sorted((folder / "gone").rglob("*")):
        removed = "/" / mark.relative_to(folder / "gone")
        if mark.is_file() and is_under(str(removed), roots):
            _remove(removed)
    for root in roots:
        written = f"{folder}/files{root}"
        if os.path.lexists(written):
            _apply(Path(written), Path(root))


def share_caches(folder: Path, caches: Iterable[str]) -> None:
    """Keep the caches that the trial was the first to make, and its compiled modules. Later trials start as usual."""
    files = folder / "files"
    for cache in caches:
        written = Path(f"{files}{cache}")
        if written.is_dir() and not os.path.lexists(cache):
            with suppress(OSError):
                os.makedirs(os.path.dirname(cache), exist_ok=True)
                _apply(written, Path(cache))
    for compiled in list(files.rglob("__pycache__/*.pyc")):
        source = compiled.parents[1] / f"{compiled.name.partition('.')[0]}.py"
        is_of_real_source = not os.path.lexists(source) and os.path.isfile("/" / source.relative_to(files))
        if is_of_real_source and compiled.is_file():
            with suppress(OSError):
                target = "/" / compiled.relative_to(files)
                target.parent.mkdir(exist_ok=True)
                _move(compiled, target)


def is_removal(status: os.stat_result) -> bool:
    """True for the mark by which overlayfs hides a real file."""
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def _apply(written: Path, target: Path) -> None:
    status = written.lstat()
    if is_removal(status):
        _remove(target)
    elif stat.S_ISDIR(status.st_mode):
        _apply_folder(written, target, stat.S_IMODE(status.st_mode))
    elif not stat.S_ISSOCK(status.st_mode):
        if target.is_dir() and not target.is_symlink():
            _remove(target)
        _move(written, target)


def _apply_folder(written: Path, target: Path, mode: int) -> None:
    if not os.access(written, os.R_OK | os.W_OK | os.X_OK):
        written.chmod(mode | stat.S_IRWXU)
    marks = _overlay_marks(written)
    is_made_anew = any(mark.endswith(".opaque") and os.getxattr(written, mark) == b"y" for mark in marks)
    if is_made_anew or target.is_symlink() or not target.is_dir():
        _remove(target)
        target.mkdir()
    for entry in list(written.iterdir()):
        _apply(entry, target / entry.name)
    # The twin of a real folder is always open to its owner.
    real_mode = stat.S_IMODE(target.stat().st_mode)
    if mode not in (real_mode, real_mode | stat.S_IRWXU):
        with suppress(PermissionError):
            target.chmod(mode)


def _move(written: Path, target: Path) -> None:
    for mark in _overlay_marks(written):
        with suppress(OSError):
            os.removexattr(written, mark)
    try:
        os.replace(written, target)
    except OSError:  # It lies on another disk, or only the file is ours to change.
        if target.is_symlink() or not stat.S_ISREG(written.lstat().st_mode):
            _remove(target)
        if written.is_fifo():
            os.mkfifo(target)
        else:
            shutil.copyfile(written, target, follow_symlinks=False)
            with suppress(OSError):
                shutil.copystat(written, target, follow_symlinks=False)


def _overlay_marks(path: Path) -> list[str]:
    if sys.platform == "linux":
        with suppress(OSError):
            return [name for name in os.listxattr(path, follow_symlinks=False) if name.startswith(OVERLAY_MARKS)]
    return []


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
