"""The tables, charts and sentences of jobs that are known by their logs."""

from __future__ import annotations

from evenbench.analysis.rows import ResultRow
from evenbench.records.imported import Imported
from evenbench.report.cells import Column, columns
from evenbench.report.charts import coordinates
from evenbench.report.svg import MOST_SERIES, Axis, Chart, Plane, Series, seconds
from evenbench.shapes.restartable.view import DETAILS, RestartableView
from evenbench.util.units import format_rate

#: Of a load generator's results.
SERVING_COLUMNS = columns(
    "output_tokens_per_s",
    "requests_per_s",
    "requests_ok",
    "ttft_p50_s",
    "tpot_p50_s",
    "itl_p50_s",
    "latency_p50_s",
    optional=["requests_ok"],
)


class LogView(RestartableView):
    """A training log has the figures of a restartable job, as far as it tells them."""

    details = {"The log's own rates": columns("reported_tflops_per_device", "reported_mfu")} | DETAILS

    @property
    def is_of_serving(self) -> bool:
        return any(result.primary_metric and "step_s" not in result.metrics for result in self.ranking.results)

    def columns(self) -> list[Column]:
        return SERVING_COLUMNS if self.is_of_serving else super().columns()

    def origin(self, row: ResultRow) -> tuple[str, dict[str, str]] | None:
        log = _log_of(row)
        return (f"read from {log.file}", {"SHA-256": log.sha256[:12]}) if log else None

    def timeline_chart(self) -> Chart | None:
        logs = [(style, row.label, _log_of(row)) for style, row in enumerate(self.ranking.rows)]
        series = [Series(label, style, log.curve) for style, label, log in logs if log and len(log.curve) > 1]
        if not series:
            return None
        steps, times = coordinates(series)
        y_axis = Axis("step time", times, seconds, log=max(times) > 10 * min(times))
        plane = Plane(Axis("step", steps, "{:,.0f}".format), y_axis)
        plane.draw(series[:MOST_SERIES])
        caption = "The whole log. Where it has many steps, the slowest of each stretch."
        return Chart("steps", "Step time", caption, plane.svg("Step time"))

    def lone_outcome(self) -> str | None:
        if self.shows_verdicts() or not self.is_of_serving:
            return super().lone_outcome()
        row = self.ranking.rows[0]
        return f"{row.label} made {format_rate(row.value('output_tokens_per_s') or 0)} output tokens a second."

    def speed_word(self) -> str:
        return "throughput" if self.is_of_serving else "speed"

    def method(self, rounds: str) -> str:
        methods = [f"{row.result.site}: {log.method}" for row in self.ranking.rows if (log := _log_of(row))]
        return " ".join(methods) or rounds


def _log_of(row: ResultRow) -> Imported | None:
    return row.trials[0].imported if row.trials else None
