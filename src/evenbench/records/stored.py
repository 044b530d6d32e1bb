"""All that a run folder holds, as read."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from evenbench.records import Record
from evenbench.records.checks import CheckRound
from evenbench.records.plan import Manifest
from evenbench.records.setups import Setup
from evenbench.records.trials import Trial
from evenbench.records.tuning import Choice, HandOver


class Installed(Record):
    """A contender's environment."""

    name: str
    python_version: str
    packages: dict[str, str]


class DataHashes(Record):
    name: str
    #: By contender, then by file.
    sha256: dict[str, dict[str, str]]
    #: What was amiss in the files.
    warnings: list[str] = []


@dataclass
class StoredRun:
    #: The folder, or the zip file.
    path: Path
    manifest: Manifest
    complete: bool
    trials: list[Trial]
    checks: dict[str, CheckRound]
    setups: list[Setup] = field(default_factory=list)
    environments: dict[str, Installed] = field(default_factory=dict)
    #: By comparison.
    data: dict[str, DataHashes] = field(default_factory=dict)
    #: The end of each failed trial's log, by the log's name.
    log_tails: dict[str, str] = field(default_factory=dict)
    #: Messages about files that can't be read.
    damage: list[str] = field(default_factory=list)
    #: Of a tune: the last of each.
    choice: Choice | None = None
    hand_over: HandOver | None = None
    #: Where its files can be read.
    folder: Path | None = None
    #: For one site's part of a run: that run, and why the site did not finish.
    whole: Path | None = None
    trouble: str | None = None
    #: True if that trouble is the node's own. Otherwise it is the launcher's or the cluster's.
    node_fault: bool = False
    cluster: str | None = None
    node: str | None = None
    #: For the job on all of a cluster's nodes: those that its last launch left out.
    left_out: list[str] = field(default_factory=list)
    #: When it was first launched there, in seconds since 1970, and how long machines were rented for it.
    launched: float | None = None
    rented_s: float | None = None

    @property
    def known_as(self) -> Path:
        """The path by which users know it: that of the whole run, where this is one site's part."""
        return self.whole or self.path

    @property
    def site(self) -> str:
        return next((comparison.site for comparison in self.manifest.plan.comparisons), "local")
