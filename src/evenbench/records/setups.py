"""What it took to get a contender ready."""

from __future__ import annotations

from typing import Literal

from evenbench.records import Record

#: Whether a build had to download its packages.
Downloads = Literal["cold", "partly cached", "cached"]


class Setup(Record):
    comparison: str
    contender: str
    #: How long the environment's build took, whenever that was. None where evenbench installs nothing.
    install_s: float | None = None
    downloads: Downloads | None = None
    #: True if an earlier run had built it.
    reused: bool = False
    disk_bytes: int | None = None
    packages: int | None = None
    #: What the system must have besides Python. None for a command, whose needs are unknown.
    prerequisites: list[str] | None = None
    #: The lines of its adapter or its scripts, without blank lines and comments.
    code_lines: int | None = None
    #: Getting the workload's data ready, in this run.
    data_s: float = 0.0
