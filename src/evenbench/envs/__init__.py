"""The environments that contenders run in."""

from __future__ import annotations

from pathlib import Path

from evenbench.records import Record
from evenbench.records.setups import Downloads

CACHE_NAMESPACE = "envs"


class Image(Record):
    runtime: str
    #: Its id, or its file.
    reference: str

    @property
    def has_daemon(self) -> bool:
        """True if a daemon starts its containers, which are then no part of a trial's process tree."""
        return self.runtime == "docker"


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
    #: The folder of its conda-forge packages.
    conda: Path | None = None
    #: The folder of its jars.
    jars: Path | None = None
    java_home: Path | None = None
    #: The folder of its Java adapter, compiled.
    classes: Path | None = None
    image: Image | None = None
