"""What the reports ask of a shape: its columns, tables, charts and sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.records.checks import Check
from evenbench.records.metrics import METRICS
from evenbench.records.results import RankBy
from evenbench.records.trials import Trial
from evenbench.report import charts, why
from evenbench.report.cells import Column, Grid
from evenbench.report.svg import Chart

#: A table with its heading.
Titled = tuple[str, Grid]
#: One record for CSV and pandas.
Flat = dict[str, Any]
AGREEMENTS = {"exact": "identical", "rounding": "the same to rounding", "precision": "the same in lower precision"}


class View:
    """Present one ranking, in every format. The defaults suit any job, and a run with only its stored verdicts."""

    #: Completes "NAME never ...".
    goal = "reached the target"
    #: Heads the column of the time from the launch to the first result.
    first_result_title = METRICS["first_step_s"].title

    def __init__(self, ranking: Ranking) -> None:
        self.ranking = ranking

    # Tables.

    def columns(self) -> list[Column]:
        """Return the columns of the table of results. Those that no row has are left out later."""
        usual = [Column.of(spec) for spec in METRICS.values() if spec.shown and spec.unit != "USD"]
        return usual + self.declared_columns()

    def declared_columns(self) -> list[Column]:
        """Return the columns that the workload asks for."""
        declared = self.ranking.comparison.metrics if self.ranking.comparison else []
        return [Column.of(spec) for spec in declared if spec.shown]

    def shows_verdicts(self) -> bool:
        return True

    def tables(self) -> Iterable[Titled]:
        """Return the tables that follow the results."""
        return []

    def work_table(self) -> Grid | None:
        """Show what each contender really did, beside the check's evidence."""
        return None

    def origin(self, row: ResultRow) -> tuple[str, dict[str, str]] | None:
        """Say where a row's figures come from, with the versions of that, if not from running its contender."""
        return None

    def samples(self, trial: Trial) -> Iterable[Flat]:
        """Return the raw measurements that only this shape has."""
        return []

    # Charts. None stands for one that the runs have nothing for.

    def charts(self, rank_by: RankBy) -> Iterable[Chart | None]:
        yield charts.speedups(self.ranking, rank_by)
        yield from why.charts(self.ranking)
        yield self.spread_chart()
        yield from self.quality_charts()
        yield from self.evidence_charts()
        yield charts.cost_against_time(self.ranking)
        yield self.phases_chart()
        yield charts.memory_over_time(self.ranking)
        yield charts.thread_scaling(self.ranking)

    def spread_chart(self) -> Chart | None:
        """Show how each contender's times scatter."""
        return charts.spread(self.ranking, lambda row: row.times)

    def quality_charts(self) -> Iterable[Chart | None]:
        return []

    def evidence_charts(self) -> Iterable[Chart | None]:
        """Show how close each contender's work stayed to the baseline's."""
        return []

    def phases_chart(self) -> Chart | None:
        """Show where the wall time went."""
        return None

    @staticmethod
    def sweep_charts(rankings: Sequence[Ranking]) -> Iterable[Chart]:
        """Draw curves through the comparisons of a sweep."""
        return charts.sweeps(rankings)

    # Sentences.

    def lone_outcome(self) -> str | None:
        """Say what was achieved, where there are no two rows to compare."""
        return None

    def achievement(self, row: ResultRow) -> str | None:
        """Complete "choose NAME: it ...", where a time or a price would say too little."""
        return None

    def remark(self, row: ResultRow) -> str | None:
        """Complete "NAME ...", with what else there is to know of a tune's variant."""
        return None

    def speed_word(self) -> str:
        """Complete "twice the ... of the runner-up"."""
        return "speed"

    def method(self, rounds: str) -> str:
        """Say how the figures were had. `rounds` says it of the rounds and the intervals."""
        return rounds

    def evidence(self, names: str, check: Check, worst_error: float) -> str:
        """Say what a check that these contenders passed covered."""
        parts = [AGREEMENTS.get(check.agreement or ""), check.covered]
        if check.agreement != "exact":
            parts.append(self.error_against_limit(check, worst_error))
        return f"Same work by {check.by} ({names}): {'; '.join(filter(None, parts))}."

    def error_against_limit(self, check: Check, worst_error: float) -> str:
        limit = check.tolerance or 0
        return f"margin {limit:g}" if check.by == "quality" else f"worst error {worst_error:.1e}, limit {limit:.2g}"


@dataclass(frozen=True)
class Report:
    """An analysis, with a view of each of its rankings."""

    analysis: Analysis
    views: list[View]

    def sweep_charts(self) -> Iterator[Chart]:
        by_drawing: dict[Callable[[Sequence[Ranking]], Iterable[Chart]], list[Ranking]] = defaultdict(list)
        for view in self.views:
            by_drawing[view.sweep_charts].append(view.ranking)
        for draw, rankings in by_drawing.items():
            yield from draw(rankings)
