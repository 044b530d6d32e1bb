"""What `compare` and `reproduce` print. Their JSON is a contract."""

from __future__ import annotations

from typing import Any, Literal

from evenbench.records import FORMAT, Record
from evenbench.records.results import Speedup, Verdict

Outcome = Literal["regressed", "improved", "unchanged", "unknown", "not comparable"]


class Gate(Record):
    """One metric of one contender, old against new."""

    comparison: str
    contender: str
    #: A metric's name, or `status` or `check`.
    metric: str
    outcome: Outcome
    old: float | None = None
    new: float | None = None
    #: Relative for time and memory, absolute for quality.
    change: float | None = None
    low: float | None = None
    high: float | None = None
    threshold: float | None = None
    note: str | None = None
    #: What to run, if this keeps the new run from passing although it shows no regression.
    next_step: str | None = None


class Change(Record):
    """Something else that differs between the runs."""

    kind: Literal["machine", "package", "setting", "data", "file", "git", "contender", "price"]
    name: str
    old: Any = None
    new: Any = None


class Regressions(Record):
    format: int = FORMAT
    old: str
    new: str
    regressed: bool
    #: True only if the runs are whole, and every gate has evidence that nothing got worse by more than its threshold.
    passed: bool
    #: What to run, where the evidence is missing.
    next_steps: list[str]
    #: 0 if it passed, 1 for a regression between whole runs, and otherwise 2.
    exit_status: int
    gates: list[Gate]
    changes: list[Change]
    warnings: list[str] = []


class Repeat(Record):
    """One row's verdict, then and now."""

    comparison: str
    contender: str
    #: `undecided` when one of the two runs could not tell.
    outcome: Literal["held", "changed", "undecided"]
    old: Verdict | Literal["failed", "skipped", "different"]
    new: Verdict | Literal["failed", "skipped", "different"]
    old_speedup: Speedup | None = None
    new_speedup: Speedup | None = None
