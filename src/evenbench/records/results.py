"""The rows that every command prints. Their JSON is a contract."""

from __future__ import annotations

from typing import Any, Literal

from evenbench.records import FORMAT, Record
from evenbench.records.acceptance import Acceptance
from evenbench.records.causes import Why
from evenbench.records.checks import Check
from evenbench.records.gates import DiffOutcome
from evenbench.records.prices import Price
from evenbench.records.setups import Setup
from evenbench.records.speedups import Speedup as Speedup
from evenbench.records.trials import Mode
from evenbench.records.tuning import Tuning

Source = Literal["measured", "reported", "derived", "projected"]
RankBy = Literal["time", "cost"]
Verdict = Literal["baseline", "faster", "slower", "tie", "unknown"]


class Metric(Record):
    value: float
    low: float | None = None
    high: float | None = None
    n: int = 1
    sd: float | None = None
    source: Source = "measured"


class Baseline(Record):
    contender: str
    site: str


class Rank(Record):
    rank: int
    host: str = ""
    step_s: float
    #: Of work in which it waits for no other, and how that compares with the others' median.
    own_s: float | None = None
    speedup: Speedup | None = None
    verdict: Verdict | None = None

    @property
    def name(self) -> str:
        return f"rank {self.rank} on {self.host}" if self.host else f"rank {self.rank}"


class Result(Record):
    workload: str | None
    contender: str
    site: str
    params: dict[str, Any]
    comparison: str
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    log: str | None = None
    #: A trace of its framework's profiler.
    profile: str | None = None
    rounds: int = 0
    mode: Mode | None = None
    #: How many turns it took, and how many of them were left out as disturbed.
    turns: int = 0
    disturbed_turns: int = 0
    #: Of a job in steps: the last step that a round timed, and whether any trial ran to the job's end.
    last_timed_step: int | None = None
    saw_end: bool | None = None
    check: Check = Check(status="unchecked")
    baseline: Baseline | None = None
    primary_metric: str | None = None
    verdict: Verdict | None = None
    speedup: Speedup | None = None
    why: Why | None = None
    metrics: dict[str, Metric] = {}
    ranks: list[Rank] = []
    facts: dict[str, Any] = {}
    #: What a whole job really did, and where that departs from what was asked.
    work: dict[str, Any] = {}
    notes: list[str] = []
    warnings: list[str] = []
    #: The quality to which time and cost are measured.
    target: float | None = None
    #: None if there is no target, or the training was cut short before it.
    reached_target: bool | None = None
    setup: Setup | None = None
    #: The run that it comes from.
    run: str | None = None


class BreakEven(Record):
    """A rival that starts and compiles sooner than the fastest, and so finishes first in a job of fewer `steps`."""

    contender: str
    steps: int
    #: The steps of this job.
    job_steps: int | None = None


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
    #: About how much more budget its open verdicts need.
    needs_s: float | None = None
    break_even: BreakEven | None = None
    warnings: list[str] = []
    #: Who is `fastest`, `cheapest`, `leanest`, `most accurate` and `easiest`, each only where the data shows it.
    best: dict[str, str] = {}


class Site(Record):
    """One site of one run."""

    name: str
    run: str
    created: str
    machine: dict[str, Any]
    #: Under `each_node`: the study's site, and the node, unless it is all of them together.
    cluster: str | None = None
    node: str | None = None
    price: Price | None = None
    #: From the launch to the first trial.
    launch_s: float | None = None
    #: All set-up and all trials.
    elapsed_s: float = 0.0
    #: For all that time, in the provider's rounding.
    billed_usd: float | None = None


class Suite(Record):
    """Several stepped workloads together."""

    comparisons: list[str]
    #: Those that every contender finished.
    common: list[str]
    contenders: list[str]
    #: The geometric means over the common ones, against the first contender.
    speedups: dict[str, Speedup] = {}


class Results(Record):
    format: int = FORMAT
    #: The version of the statistics that gave the verdicts.
    method: int
    #: False while `resume` has work left.
    complete: bool
    results: list[Result]
    comparisons: list[Summary]
    sites: list[Site] = []
    suite: Suite | None = None
    acceptance: Acceptance | None = None
    diff: DiffOutcome | None = None
    #: Of a tune: the contender to use, and how that was found.
    recommended: str | None = None
    tune: Tuning | None = None
    rank_by: RankBy = "time"
    warnings: list[str] = []
