"""Recognise the runs that were made here, and have been neither moved nor changed since."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash


def remember(run: Path) -> None:
    with suppress(OSError):  # At worst, `reproduce` will ask.
        _mark(run).parent.mkdir(parents=True, exist_ok=True)
        _mark(run).touch()


def is_own(run: Path) -> bool:
    return _mark(run).exists()


def _mark(run: Path) -> Path:
    """Return the run's marker file, whose name depends on all that decides what would be executed.

    `run.json` has the scripts' hashes.
    """
    deciding = [run / "run.json", *sorted(run.glob("locks/*.txt")), *sorted(run.glob("changes/*"))]
    return cache.home() / "own-runs" / short_hash(str(run.resolve()), [sha256_of(path) for path in deciding])
