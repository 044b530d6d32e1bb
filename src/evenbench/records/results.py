"""The rows that every command prints. Their JSON is a contract."""

from __future__ import annotations

from typing import Any, Literal

from evenbench.records import FORMAT, Record
from evenbench.records.checks import Check
from evenbench.records.trials import Mode

Source = Literal["measured", "reported", "derived", "projected"]
Verdict = Literal["baseline", "faster", "slower", "tie", "unknown"]


class Metric(Record):
    value: float
    low: float | None = None
    high: float | None = None
    n: int = 1
    sd: float | None = None
    source: Source = "measured"


class Speedup(Record):
    value: float
    low: float | None = None
    high: float | None = None
    paired: bool = True
    #: The level of this one interval.
    confidence: float | None = None


class Baseline(Record):
    contender: str
    site: str


class Result(Record):
    workload: str | None
    contender: str
    site: str
    params: dict[str, Any]
    comparison: str
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    log: str | None = None
    rounds: int = 0
    mode: Mode | None = None
    check: Check = Check(status="unchecked")
    baseline: Baseline | None = None
    primary_metric: str | None = None
    verdict: Verdict | None = None
    speedup: Speedup | None = None
    metrics: dict[str, Metric] = {}
    facts: dict[str, Any] = {}
    warnings: list[str] = []


class Summary(Record):
    """What holds for a whole comparison."""

    id: str
    title: str
    #: Set only when the leader was tested against the runner-up and won.
    fastest: str | None = None
    leader: str | None = None
    runner_up: str | None = None
    lead: Speedup | None = None
    lead_verdict: Verdict | None = None
    margin: float
    mode_reason: str | None = None
    warnings: list[str] = []


class Results(Record):
    format: int = FORMAT
    #: The version of the statistics that gave the verdicts.
    method: int
    #: False while `resume` has work left.
    complete: bool
    results: list[Result]
    comparisons: list[Summary]
    warnings: list[str] = []
