"""A search for the first bad version: what was asked, and what was found. The JSON of the latter is a contract."""

from __future__ import annotations

from typing import Any, Literal

from evenbench.records import FORMAT, Record
from evenbench.records.causes import Why
from evenbench.records.gates import Gate

ProbeOutcome = Literal["good", "bad", "skipped", "undecided"]


class Version(Record):
    #: A commit's full hash, or a release's number.
    name: str
    title: str = ""
    parents: list[str] = []


class BisectRequest(Record):
    """`bisect.json`. Written once."""

    format: int = FORMAT
    name: str
    folder: str
    #: The study that each probe runs, with other versions in its `diff`.
    study: dict[str, Any]
    file_hashes: dict[str, str]
    good: str
    #: Those after the good one, parents first. The last is the bad one.
    versions: list[Version]


class Probe(Record):
    """One diff of two versions."""

    base: str
    head: str
    outcome: ProbeOutcome
    gates: list[Gate]
    why: Why | None = None
    run: str = ""

    @property
    def deciding(self) -> Gate:
        """The gate that failed, or else the first."""
        return next((gate for gate in self.gates if gate.outcome == "regressed"), self.gates[0])

    def change_in(self, other: Gate) -> float:
        """Return how much worse head is at the gate of that comparison and kind."""
        steps = {"step_s", "mean_step_s"}
        for gate in self.gates:
            is_alike = gate.metric == other.metric or {gate.metric, other.metric} <= steps
            if is_alike and gate.comparison == other.comparison:
                return gate.change or 0.0
        return 0.0


class Bisection(Record):
    format: int = FORMAT
    #: `none` if the bad version is no worse, and `spread` if it is, through no single step.
    outcome: Literal["found", "none", "spread", "undecided"]
    #: 3 if it is undecided, and otherwise 0.
    exit_status: int = 0
    good: str
    bad: str
    first_bad: str | None = None
    title: str = ""
    #: From the version before it, and from the good one to the bad one.
    step: Gate | None = None
    total: Gate
    why: Why | None = None
    #: True if other versions add to the slowdown.
    spread: bool = False
    #: Where no single one can be named: those among which the step lies.
    candidates: list[str] = []
    skipped: list[str] = []
    probes: list[Probe] = []
    path: str = ""
