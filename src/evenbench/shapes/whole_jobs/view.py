"""The tables, charts and sentences of whole jobs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from evenbench.records.metrics import MetricSpec
from evenbench.report import charts
from evenbench.report.cells import NOTHING, Cell, Column, Grid, metric_grid
from evenbench.report.svg import Chart
from evenbench.report.view import Titled, View

#: What is shown of the work that each job says that it did.
SHOWN_WORK = ("vocabulary", "tokens", "architecture", "objective", "sample")


class WholeJobView(View):
    def tables(self) -> Iterator[Titled]:
        """Show the grader's further scores, whose names are SUBJECT_KIND."""
        ranking = self.ranking
        grades = [trial.grades[-1] for row in ranking.finished for trial in row.full[:1] if trial.grades]
        names = list(dict.fromkeys(name for grade in grades for name in grade.figures))
        if not names:
            return
        declared = {spec.name: spec for spec in ranking.comparison.metrics} if ranking.comparison else {}
        specs = []
        coverages = []
        for name in [ranking.quality_metric, *names]:
            subject, _, kind = name.rpartition("_")
            if name in declared:
                specs.append(declared[name])
            elif kind == "coverage":
                values = [row.value(name) for row in ranking.finished]
                shares = sorted({f"{value:.1%}" for value in values if value is not None})
                coverages.append(f"{subject} {' or '.join(shares)}")
            elif kind == "spearman":
                specs.append(MetricSpec(name=name, title=f"{subject} ρ", format=".3f"))
            else:
                specs.append(MetricSpec(name=name, title=subject or kind, unit="score"))
        grid = metric_grid("quality", [Column(spec) for spec in specs], ranking.finished)
        footnotes = [f"Coverage of the questions: {', '.join(coverages)}."] if coverages else []
        yield "Quality", replace(grid, footnotes=footnotes)

    def work_table(self) -> Grid | None:
        rows = [row for row in self.ranking.rows if row.result.work]
        keys = [key for key in SHOWN_WORK if any(key in row.result.work for row in rows)]
        lines = [[Cell(row.label), *(_work_cell(row.result.work.get(key)) for key in keys)] for row in rows]
        return Grid(["work done", *keys], lines) if keys else None

    def quality_charts(self) -> Iterator[Chart | None]:
        # Quality against time is a fair picture even of jobs whose work differs.
        finished = [(style, row) for style, row in enumerate(self.ranking.rows) if row.result.status == "ok"]
        caption = "Each point is a whole job of the first round, from its launch to its saved result."
        return charts.quality_curves(self.ranking, finished, caption)

    def method(self, rounds: str) -> str:
        if not any(trial.kind == "short" for row in self.ranking.rows for trial in row.trials):
            return rounds
        target = self.ranking.finished[0].result.target
        return f"{rounds} Time to the target of {target:g} is interpolated between whole jobs, each half the last."


def _work_cell(value: object) -> Cell:
    if isinstance(value, int | float):
        return Cell(f"{value:,}", value)
    return Cell(str(value)) if value else NOTHING
