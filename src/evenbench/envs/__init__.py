"""The environments that contenders run in."""

from __future__ import annotations

from pathlib import Path

from evenbench.records import Record
from evenbench.records.setups import Downloads


class Environment(Record):
    #: The interpreter, not resolved through links, since a virtual environment's is one.
    python: Path
    python_version: str
    packages: dict[str, str]
    #: The seconds that building it took, or None for an interpreter that was already there.
    install_s: float | None = None
    downloads: Downloads | None = None
    disk_bytes: int | None = None
    #: True if it was in the cache before it was asked for.
    reused: bool = False
