"""What `compare` and `reproduce` print. Their JSON is a contract."""

from __future__ import annotations

from typing import Any, Literal

from evenbench.records import FORMAT, Record
from evenbench.records.gates import Gate
from evenbench.records.results import Speedup, Verdict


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
