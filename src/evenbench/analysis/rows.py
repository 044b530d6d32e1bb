"""A row together with the records behind it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from evenbench.analysis.stats import intervals, welch
from evenbench.records.checks import TensorFigure
from evenbench.records.plan import Comparison, Contender
from evenbench.records.prices import Price
from evenbench.records.results import RankBy, Result, Site, Speedup, Summary
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial

#: What must stay the same for two runs to count as being on one kind of machine.
MACHINE_IDENTITY = ("system", "architecture", "cpu", "cores", "gpus")


@dataclass(eq=False)
class ResultRow:
    row: Result
    #: The contender's name, with its site's where a comparison has several.
    label: str
    site: Site | None = None
    contender: Contender | None = None
    #: None if only the run's stored verdicts can be read.
    run: StoredRun | None = None
    trials: list[Trial] = field(default_factory=list)
    #: The primary metric per round, as seconds, and the seconds of the machine that a unit of work costs.
    times: list[float] = field(default_factory=list)
    paid_times: list[float] = field(default_factory=list)
    #: The confidence of its run's paired intervals.
    level: float = 0.95
    tensors: list[TensorFigure] = field(default_factory=list)

    @property
    def is_ranked(self) -> bool:
        return self.row.status == "ok" and self.row.check.status != "different"

    @property
    def price(self) -> Price | None:
        return (self.contender and self.contender.price) or (self.site.price if self.site else None)

    @property
    def node(self) -> str | None:
        return self.site.node if self.site and self.site.cluster else None

    @property
    def has_no_capacity(self) -> bool:
        """A server that kept its limits at no rate."""
        return self.row.reached_target is False and self.row.target is None

    @cached_property
    def full(self) -> list[Trial]:
        """Its finished full trials, or else those that were cut short."""
        trials = [trial for trial in self.trials if trial.kind == "full" and not trial.failure]
        return [trial for trial in trials if trial.wall_s is not None] or trials

    @cached_property
    def weather(self) -> welch.MachineNoise:
        timed = [trial for trial in self.trials if trial.kind == "timing"] or self.full
        return welch.MachineNoise.during(timed, self.site.machine.get("cores", 1) if self.site else 1)

    @property
    def peaks(self) -> list[float]:
        return [peak for trial in self.full if (peak := trial.usage.peak_memory_bytes)]

    def qualities(self, metric: str) -> list[float]:
        finished = [trial for trial in self.full if trial.wall_s is not None]
        graded = [trial.grades[-1].quality for trial in finished if trial.grades]
        return graded or [trial.reported[metric] for trial in finished if metric in trial.reported]

    def value(self, metric: str | None) -> float | None:
        found = self.row.metrics.get(metric or "")
        return found.value if found else None

    def scores(self, rank_by: RankBy) -> list[float]:
        return list(map(self.price.usd, self.paid_times)) if self.price and rank_by == "cost" else self.times

    def shares_machine_with(self, other: ResultRow) -> bool:
        ours, theirs = (entry.site.machine if entry.site else {} for entry in (self, other))
        return all(ours.get(key) == theirs.get(key) for key in MACHINE_IDENTITY)

    def speedup_over(self, other: ResultRow, rank_by: RankBy, contenders: int) -> Speedup:
        if self.site is other.site:
            return intervals.speedup(other.scores(rank_by), self.scores(rank_by), self.level)
        weather = (other.weather, self.weather) if self.shares_machine_with(other) and not self.node else None
        level = intervals.confidence(contenders, adaptive=False)
        return welch.speedup(other.scores(rank_by), self.scores(rank_by), level, weather)


@dataclass
class ComparisonResult:
    """Rows that did the same workload on the same data with the same settings, from one run or several."""

    summary: Summary
    entries: list[ResultRow]
    #: The first run's.
    comparison: Comparison | None = None

    @property
    def rows(self) -> list[Result]:
        return [entry.row for entry in self.entries]

    @property
    def ranked(self) -> list[ResultRow]:
        return [entry for entry in self.entries if entry.is_ranked]

    @property
    def has_whole_jobs(self) -> bool:
        return self.comparison is not None and self.comparison.shape == "batch"

    @property
    def has_nodes(self) -> bool:
        """True if its rows are a cluster's nodes, which are held against each other and not ranked."""
        return any(entry.node for entry in self.entries)

    @property
    def has_servers(self) -> bool:
        return self.comparison is not None and self.comparison.shape == "service"

    @property
    def quality_metric(self) -> str:
        return self.comparison.quality_metric if self.comparison else "accuracy"
