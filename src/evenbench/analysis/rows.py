"""Results together with the records behind them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evenbench.analysis.stats import intervals, welch
from evenbench.analysis.stats.pairs import Pair, RoundTimes
from evenbench.records.checks import TensorFigure, UpdateCheck
from evenbench.records.diagnoses import Diagnosis, Finding
from evenbench.records.metrics import MetricSpec, spec_of
from evenbench.records.plan import Comparison, Contender
from evenbench.records.prices import Price
from evenbench.records.results import RankBy, Result, Site, Speedup, Summary
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial

if TYPE_CHECKING:
    from evenbench.analysis.rules import Rules

#: What must stay the same for two runs to count as being on one kind of machine.
MACHINE_IDENTITY = ("system", "architecture", "cpu", "cores", "gpus")


@dataclass(eq=False)
class ResultRow:
    """One contender's result on one site, with its trials."""

    result: Result
    #: The contender's name, with its site's where a comparison has several.
    label: str
    site: Site | None = None
    contender: Contender | None = None
    #: None if only the run's stored verdicts can be read.
    run: StoredRun | None = None
    trials: list[Trial] = field(default_factory=list)
    #: Those that define its work, with its data by hash.
    settings: dict[str, Any] = field(default_factory=dict)
    #: Those that say how it does that work.
    other_settings: dict[str, Any] = field(default_factory=dict)
    #: The primary metric per round, as seconds, and the seconds of the machine that a unit of work costs.
    round_times: RoundTimes = field(default_factory=RoundTimes)
    paid_times: RoundTimes = field(default_factory=RoundTimes)
    #: How many contenders its run ranked, and whether that stopped by looking. They set its intervals' confidence.
    ranked_in_run: int = 2
    is_adaptive: bool = False
    #: What its run's check round found, in full.
    evidence: UpdateCheck | None = None

    @property
    def times(self) -> list[float]:
        return self.round_times.values

    @property
    def tensors(self) -> list[TensorFigure]:
        return self.evidence.tensors if self.evidence else []

    @property
    def is_ranked(self) -> bool:
        return self.result.status == "ok" and self.result.check.status != "different"

    @property
    def price(self) -> Price | None:
        if self.contender and self.contender.price:
            return self.contender.price
        if any(trial.used_other_machines for trial in self.trials):
            return None
        return self.site.price if self.site else None

    @property
    def node(self) -> str | None:
        return self.site.node if self.site and self.site.cluster else None

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return [trial.diagnosis for trial in self.trials if trial.diagnosis]

    @property
    def findings(self) -> list[Finding]:
        return [finding for diagnosis in self.diagnoses for finding in diagnosis.findings]

    @property
    def missed_the_limits(self) -> bool:
        """True if it kept the study's limits in no round, and so has no figure to be ranked on."""
        return self.result.reached_target is False and self.result.target is None

    @cached_property
    def full(self) -> list[Trial]:
        """Its finished full trials, or else those that were cut short."""
        trials = [trial for trial in self.trials if trial.kind == "full" and not trial.failure]
        return [trial for trial in trials if trial.wall_s is not None] or trials

    @cached_property
    def noise(self) -> welch.MachineNoise:
        timed = [trial for trial in self.trials if trial.kind == "timing"] or self.full
        return welch.MachineNoise.during(timed, self.site.machine.get("cores", 1) if self.site else 1)

    def readings(self, metric: str) -> list[float]:
        """Return what a meter read in each full trial."""
        return [reading for trial in self.full if (reading := trial.usage.reading(metric))]

    @property
    def finished(self) -> list[Trial]:
        return [trial for trial in self.full if trial.wall_s is not None]

    def value(self, metric: str | None) -> float | None:
        found = self.result.metrics.get(metric or "")
        return found.value if found else None

    @property
    def step_s(self) -> float | None:
        """Return the mean time of all its steps where that differs from a steady step's, and else the latter."""
        return self.value("mean_step_s") or self.value("step_s")

    def scores(self, rank_by: RankBy) -> RoundTimes:
        """Return each round's seconds or dollars."""
        if self.price and rank_by == "cost":
            return self.paid_times.scaled(self.price.usd(1))
        return self.round_times

    def shares_machine_with(self, other: ResultRow) -> bool:
        ours = self.site.machine if self.site else {}
        theirs = other.site.machine if other.site else {}
        return all(ours.get(key) == theirs.get(key) for key in MACHINE_IDENTITY)

    def speedup_over(self, other: ResultRow, rank_by: RankBy, contenders: int) -> Speedup | None:
        if self.site is other.site:
            return Pair.of(other.scores(rank_by), self.scores(rank_by)).speedup(self.ranked_in_run, self.is_adaptive)
        noise = (other.noise, self.noise) if self.shares_machine_with(other) and not self.node else None
        level = intervals.confidence(contenders, adaptive=False)
        return welch.speedup(other.scores(rank_by).values, self.scores(rank_by).values, level, noise)


@dataclass
class Ranking:
    """The rows that did one workload on the same data with the same settings, from one run or several."""

    summary: Summary
    rows: list[ResultRow]
    #: The first run's. None if only its stored verdicts can be read.
    rules: Rules | None = None

    @property
    def comparison(self) -> Comparison | None:
        return self.rules.comparison if self.rules else None

    @property
    def results(self) -> list[Result]:
        return [row.result for row in self.rows]

    @property
    def finished(self) -> list[ResultRow]:
        return [row for row in self.rows if row.result.status == "ok"]

    @property
    def ranked(self) -> list[ResultRow]:
        return [row for row in self.rows if row.is_ranked]

    @property
    def has_nodes(self) -> bool:
        """True if its rows are a cluster's nodes, which are compared with each other and not ranked."""
        return any(row.node for row in self.rows)

    @property
    def quality_metric(self) -> str:
        return self.comparison.quality_metric if self.comparison else "accuracy"

    def metric(self, name: str) -> MetricSpec:
        return self.comparison.metric(name) if self.comparison else spec_of(name)
