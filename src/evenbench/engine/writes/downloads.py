"""Hand the data that a script fetched, as into `./data`, on to that contender's later trials.

Nothing says that a file is data and no checkpoint. It counts as data if it is new, was finished before the first
step, and has a name that data has. At worst, other data is fetched by every trial.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evenbench.system.process.mount_namespace import mirror_folder

DATA_FOLDER = re.compile(r"data|download|corpus|corpora|^\.?cache$|^\.venv$", re.I)
ARCHIVE = re.compile(r"\.(zip|tar|tgz|gz|bz2|xz|zst|parquet|arrow)$", re.I)
CHECKPOINT = re.compile(r"ckpt|checkpoint|resume", re.I)
#: Less is quickly fetched again, and may be a run's settings or a lock.
MIN_BYTES = 2**16
#: Files' times lag behind the clock by up to a tick.
CLOCK_TICK_S = 0.02


def keep_downloads(files: Path, kept: Path, study: Path, first_step_at: float) -> None:
    """Link the data among a trial's written files into `kept`."""
    try:
        for entry in _new_entries(files, Path("/")):
            real = "/" / entry.relative_to(files)
            if _is_download(entry, real, Path(os.path.realpath(study)), first_step_at - CLOCK_TICK_S):
                target = kept / entry.relative_to(files)
                target.parent.mkdir(parents=True, exist_ok=True)
                _link_all(entry, target)
    except OSError:  # Half a data set is worse than none.
        shutil.rmtree(kept, ignore_errors=True)


def lend_downloads(kept: Path, files: Path) -> None:
    for entry in _new_entries(kept, Path("/")):
        real = "/" / entry.relative_to(kept)
        _link_all(entry, Path(mirror_folder(str(real.parent), str(files)), real.name))


def drop_if_changed(kept: Path, lent_at: float) -> None:
    """Forget the data if a trial has written to it, which it did through our links."""
    if any(file.lstat().st_mtime >= lent_at - CLOCK_TICK_S for file in _files_in(kept)):
        shutil.rmtree(kept, ignore_errors=True)


def _new_entries(folder: Path, real: Path) -> Iterator[Path]:
    """Yield the topmost files and folders that have no real counterpart."""
    for entry in folder.iterdir():
        if not os.path.lexists(real / entry.name):
            yield entry
        elif entry.is_dir() and not entry.is_symlink() and os.path.isdir(real / entry.name):
            yield from _new_entries(entry, real / entry.name)


def _is_download(entry: Path, real: Path, study: Path, deadline: float) -> bool:
    files = _files_in(entry)
    statuses = [file.lstat() for file in files]
    if sum(status.st_size for status in statuses) < MIN_BYTES or any(status.st_mtime > deadline for status in statuses):
        return False
    if entry.name != ".venv" and any(CHECKPOINT.search(str(file.relative_to(entry.parent))) for file in files):
        return False
    # That all of a machine's work lies under `/data` says nothing.
    folders = [folder.name for folder in real.parents[:2] if not study.is_relative_to(folder) and len(folder.parts) > 2]
    return any(map(DATA_FOLDER.search, (real.name, *folders))) or any(ARCHIVE.search(file.name) for file in files)


def _files_in(entry: Path) -> list[Path]:
    return [path for path in (entry, *entry.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]


def _link_all(entry: Path, target: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.copytree(entry, target, symlinks=True, copy_function=_link)
    else:
        _link(str(entry), str(target))


def _link(source: str, target: str) -> None:
    """Link a large file, and copy a small one, which may be a lock that every trial rewrites."""
    with suppress(OSError):
        if os.lstat(source).st_size >= MIN_BYTES:
            os.link(source, target)
            return
    shutil.copy2(source, target, follow_symlinks=False)
