"""The tables, charts and sentences of large-model training."""

from __future__ import annotations

from collections.abc import Iterator

from evenbench.records.metrics import METRICS, metered
from evenbench.records.results import RankBy
from evenbench.records.timelines import Phase
from evenbench.report.cells import Column, columns, filled, metric_grid
from evenbench.report.charts import MOST_ROWS
from evenbench.report.svg import Axis, Chart, Rows, colour, seconds
from evenbench.report.view import Titled, View
from evenbench.util.units import format_seconds

#: In the order of their colours.
PHASES: dict[Phase, str] = {
    "steps": "useful steps",
    "detection": "detection",
    "checkpoint": "checkpoint stalls",
    "restart": "restart",
    "redone": "redone steps",
    "restore": "restore",
}
MOST_SPANS = 3000
SPEED = ("step_s", "tokens_per_s", "tflops_per_device", "mfu", "scaling_efficiency", "goodput_fraction", "wall_s")
OPTIONAL = ("tflops_per_device", "wall_s", "peak_memory_bytes", "loss")
DETAILS = {
    "Lost time": columns(
        "restarts",
        "stalls",
        "stall_s",
        "lost_detection_s",
        "lost_restart_s",
        "lost_restore_s",
        "lost_redone_s",
        "lost_checkpoint_s",
        "redone_steps",
        "projected_goodput_fraction",
    ),
    "Checkpoints": columns(
        "checkpoint_bytes",
        "checkpoint_stall_s",
        "checkpoint_write_s",
        "checkpoint_write_max_s",
        "checkpoint_bytes_per_s",
        "restore_s",
    ),
}
#: What is said of a job that stands alone.
CLAUSES = {
    "tokens_per_s": "{} tokens a second",
    "mfu": "an MFU of {}",
    "goodput_fraction": "a goodput of {}",
    "cost_per_billion_tokens_usd": "{} per billion tokens",
}


class RestartableView(View):
    details = DETAILS

    def columns(self) -> list[Column]:
        return columns(*SPEED, *metered("peak"), "loss", optional=OPTIONAL) + self.declared_columns()

    def shows_verdicts(self) -> bool:
        return len(self.ranking.rows) > 1 or not self.ranking.ranked

    def tables(self) -> Iterator[Titled]:
        rows = self.ranking.finished
        for title, candidates in self.details.items():
            if any(row.value(column.spec.name) for row in rows for column in candidates):
                yield title, metric_grid(title.lower(), filled(candidates, rows), rows)

    def charts(self, rank_by: RankBy) -> Iterator[Chart | None]:
        yield self.timeline_chart()
        yield from super().charts(rank_by)

    def timeline_chart(self) -> Chart | None:
        """Show what the job did over time."""
        firsts = [(row.label, trial.timeline) for row in self.ranking.rows for trial in row.full[:1] if trial.timeline]
        timelines = dict(firsts[:MOST_ROWS])
        if not timelines:
            return None
        lengths = [timeline.spans[-1].end_s - timeline.seconds("startup") for timeline in timelines.values()]
        rows = Rows(Axis("time since the first step", lengths, seconds), list(timelines))
        styles = {phase: style for style, phase in enumerate(PHASES)}
        for index, timeline in enumerate(timelines.values()):
            start_s = timeline.seconds("startup")
            for span in timeline.spans[:MOST_SPANS]:
                if span.phase in styles:
                    edges = rows.x(span.start_s - start_s), rows.x(span.end_s - start_s)
                    rows.box(f"mark {colour(styles[span.phase])}", *edges, rows.y(index), 16)
        rows.legend([(PHASES[phase], style) for phase, style in styles.items()])
        caption = "The first round. Goodput is the share of useful steps."
        return Chart("timeline", "Timeline", caption, rows.svg("Timeline"))

    def lone_outcome(self) -> str | None:
        if self.shows_verdicts():
            return None
        row = self.ranking.rows[0]
        clauses = [
            form.format(METRICS[name].show(value)) for name, form in CLAUSES.items() if (value := row.value(name))
        ]
        text = f"{row.label} takes {format_seconds(row.value('step_s') or 0)} a step"
        return f"{text}: {', '.join(clauses)}." if clauses else f"{text}."
