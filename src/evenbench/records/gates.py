"""What a gate found, for `compare` and for `diff`. Their JSON is a contract."""

from __future__ import annotations

from typing import Literal

from evenbench.records import Record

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


class DiffOutcome(Record):
    #: `unusable` if base does not run, or head could not be tried.
    outcome: Literal["pass", "fail", "unusable", "undecided"]
    #: 0, 1, 2 or 3, in that order.
    exit_status: int
    #: The two versions, in words.
    base: str
    head: str
    gates: list[Gate]
