"""The table and the sentences of a model's runtimes."""

from __future__ import annotations

from collections.abc import Iterator

from evenbench.analysis.rows import ResultRow
from evenbench.report.cells import NOTHING, Cell, Column, Grid, columns
from evenbench.report.svg import Chart
from evenbench.shapes.calls.latencies import calls_needed
from evenbench.shapes.steps.view import StepView
from evenbench.util.units import format_seconds

COLUMNS = (
    *("latency_p50_s", "latency_p90_s", "latency_p99_s", "samples_per_s", "agreement", "accuracy", "accuracy_lost"),
    *("first_answer_s", "peak_memory_bytes", "peak_gpu_memory_bytes", "model_bytes", "export_s"),
)
IF_ROOM = ("latency_p90_s", "first_answer_s", "model_bytes", "export_s")


class CallView(StepView):
    def columns(self) -> list[Column]:
        means = [Column(self.ranking.metric(name)) for name in ("step_s", "mean_step_s")]
        shown = columns(*COLUMNS, optional=IF_ROOM)
        brief = [Column(each.spec.model_copy(update={"title": _title(each)}), each.optional) for each in shown]
        return means + brief

    def work_table(self) -> Grid | None:
        titles = ("device", "precision", "inputs")
        rows = [row for row in self.ranking.rows if row.result.status == "ok"]
        cells = [[Cell(row.label), *(_fact(row, title) for title in titles)] for row in rows]
        return Grid(["ran with", *titles], cells) if cells else None

    def quality_charts(self) -> Iterator[Chart | None]:
        yield None

    def achievement(self, row: ResultRow) -> str | None:
        seconds = row.step_s
        return (
            f"answers {row.result.work.get('batch_size')} at a time in {format_seconds(seconds)}" if seconds else None
        )

    def method(self, rounds: str) -> str:
        ranked = self.ranking.ranked
        shapes = ranked[0].result.work.get("shapes", {}) if ranked else {}
        named = ", ".join(f"{name} {'×'.join(map(str, shape))}" for name, shape in shapes.items())
        text = f"{rounds} A call takes {named}." if named else rounds
        if any(row.result.rounds and not row.value("latency_p99_s") for row in ranked):
            text += f" A p99 takes {calls_needed(99)} undisturbed calls, for which some had no room in the budget."
        return text


def _title(column: Column) -> str:
    name = column.spec.name
    return name.split("_")[1] if name.startswith("latency_") else column.spec.title


def _fact(row: ResultRow, name: str) -> Cell:
    value = row.result.facts.get(name)
    return Cell(str(value)) if value else NOTHING
