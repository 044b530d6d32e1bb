"""The tables and charts of jobs that work in steps."""

from __future__ import annotations

import re
from collections.abc import Iterator

from evenbench.analysis.quality import directions_of, qualities_of
from evenbench.analysis.rows import ResultRow
from evenbench.records.checks import Check
from evenbench.records.metrics import MetricSpec
from evenbench.report import charts
from evenbench.report.cells import Column, columns, filled, metric_grid
from evenbench.report.svg import Axis, Chart, Rows, seconds
from evenbench.report.view import Titled, View
from evenbench.shapes.steps.device_table import device_table
from evenbench.shapes.steps.evidence_charts import distance_charts, loss_chart
from evenbench.shapes.steps.final_figures import TRAIN_LOSS, is_about_quality
from evenbench.shapes.steps.metrics import compile_s
from evenbench.shapes.steps.step_times import timed_legs, undisturbed

#: What a distributed runner may report of a step.
PARTS_OF_A_STEP = [
    Column(MetricSpec(name=f"{part}_s", title=part, unit="s"))
    for part in ("loading", "broadcast", "compute", "aggregation")
]
PHASES = ("start-up", "compiling", "training", "the rest")
HELD_OUT = re.compile("val|test", re.IGNORECASE)
#: How many figures of quality the table has at most, beside the training loss, and how many on any terminal.
MOST_QUALITIES = 4
ALWAYS_SHOWN = 2


class StepView(View):
    def columns(self) -> list[Column]:
        """Add a rate after the step time, where its field quotes one or the verdicts rest on it."""
        ranking = self.ranking
        usual = super().columns()
        is_ranked_on_rate = any(result.primary_metric == "samples_per_s" for result in ranking.results)
        if is_ranked_on_rate or (ranking.comparison and ranking.comparison.shows_rate):
            usual[1:1] = filled(columns("tokens_per_s", "samples_per_s"), ranking.rows)[:1]
        shown = {column.spec.name for column in usual}
        return usual + [column for column in self._quality_columns() if column.spec.name not in shown]

    def _quality_columns(self) -> list[Column]:
        """Return the figures that the check by quality reads, those of held-out data first."""
        directions = {name: better for row in self.ranking.rows for name, better in directions_of(row).items()}
        specs = {
            name: quality.spec
            for row in self.ranking.rows
            for name, quality in qualities_of(self.ranking, row, directions).items()
            if is_about_quality(quality.spec)
        }
        ordered = sorted(specs.values(), key=lambda spec: not HELD_OUT.search(spec.name))[:MOST_QUALITIES]
        if TRAIN_LOSS not in ordered:
            ordered.append(TRAIN_LOSS)
        return [Column(spec, optional=position >= ALWAYS_SHOWN) for position, spec in enumerate(ordered)]

    def tables(self) -> Iterator[Titled]:
        if devices := device_table(self.ranking):
            yield "Devices", devices
        if parts := filled(PARTS_OF_A_STEP, self.ranking.rows):
            yield "The parts of a step", metric_grid("a step's", parts, self.ranking.ranked)

    def spread_chart(self) -> Chart | None:
        return charts.spread(self.ranking, _times_of_turns)

    def quality_charts(self) -> Iterator[Chart | None]:
        caption = "One full trial each, graded by the harness. Compiling counts; start-up does not."
        return charts.quality_curves(self.ranking, charts.styled(self.ranking), caption)

    def evidence_charts(self) -> Iterator[Chart | None]:
        yield loss_chart(self.ranking)
        yield from distance_charts(self.ranking)

    def error_against_limit(self, check: Check, worst_error: float) -> str:
        # A check by quality gives its margin in its own words, with where that comes from.
        if check.by == "quality":
            return ""
        text = super().error_against_limit(check, worst_error)
        # Only spot checks let an error over the limit pass: see `Course.first_over_limit`.
        was_forgiven = check.by == "updates" and worst_error > (check.tolerance or 0)
        return f"{text}, exceeded narrowly and never in two spot checks in a row" if was_forgiven else text

    def phases_chart(self) -> Chart | None:
        bars = {row.label: times for _, row in charts.styled(self.ranking) if (times := _phase_times(row))}
        if not bars:
            return None
        rows = Rows(Axis("wall time", [sum(times) for times in bars.values()], seconds), list(bars))
        for index, times in enumerate(bars.values()):
            for phase in range(len(PHASES)):
                edges = rows.x(sum(times[:phase])), rows.x(sum(times[: phase + 1]))
                rows.box(f"phase p{phase}", *edges, rows.y(index), 16)
        rows.legend([(name, phase) for phase, name in enumerate(PHASES)], phases=True)
        title = "Where the wall time went"
        return Chart("wall-time", title, "One full trial each. Pauses for grading are left out.", rows.svg(title))


def _times_of_turns(row: ResultRow) -> list[float]:
    timing = [trial for trial in row.trials if trial.kind == "timing" and trial.mode == row.result.mode]
    legs = [leg for trial in timing if trial.loop for leg in undisturbed(timed_legs(trial.loop))]
    return [leg.step_s for leg in legs] or row.times


def _phase_times(row: ResultRow) -> list[float]:
    """Divide its first full trial among the `PHASES`."""
    trial = row.full[0] if row.full else None
    if not trial or not trial.wall_s or not trial.loop or not trial.loop.warm_up:
        return []
    loop = trial.loop
    times = [loop.startup_s or 0, compile_s(loop), loop.train_s - compile_s(loop)]
    return [*times, max(0, trial.wall_s - sum(times))]
