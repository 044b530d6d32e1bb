"""The tables, sentences and charts of large-model training: from logs, and from jobs that mark their steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.records.imported import Imported
from evenbench.records.timelines import Phase
from evenbench.report.cells import NOTHING, Cell, Column, Grid
from evenbench.report.svg import MOST_SERIES, Axis, Chart, Plane, Rows, Series, colour, seconds
from evenbench.util.units import format_bytes, format_rate, format_seconds, format_usd

MOST_ROWS = 24
PHASES: dict[Phase, str] = {"steps": "useful steps", "detection": "detection", "checkpoint": "checkpoint stalls"}
PHASES |= {"restart": "restart", "redone": "redone steps", "restore": "restore"}
share, count = "{:.1%}".format, "{:,.4g}".format
COLUMNS = (
    Column("step_s", "step", format_seconds),
    Column("tokens_per_s", "tokens/s", format_rate),
    Column("tflops_per_device", "TFLOPS/device", format_rate, optional=True),
    Column("mfu", "MFU", share),
    Column("scaling_efficiency", "scaling", share),
    Column("goodput_fraction", "goodput", share),
    Column("wall_s", "wall", format_seconds, optional=True),
    Column("peak_memory_bytes", "peak memory", format_bytes, optional=True),
    Column("peak_gpu_memory_bytes", "GPU memory", format_bytes),
    Column("loss", "loss", "{:.4g}".format, optional=True),
)
SERVED = (
    Column("output_tokens_per_s", "tokens/s", format_rate),
    Column("requests_per_s", "requests/s", format_rate),
    Column("requests_ok", "ok", "{:,.0f}".format, optional=True),
    *(Column(f"{name.lower()}_p50_s", f"median {name}", format_seconds) for name in ("TTFT", "TPOT", "ITL", "latency")),
)
DETAILS = {
    "The log's own rates": (
        Column("reported_tflops_per_device", "TFLOPS/device", format_rate),
        Column("reported_mfu", "MFU", share),
    ),
    "Lost time": (
        Column("restarts", "restarts", count),
        Column("stalls", "stalls", count),
        Column("stall_s", "in stalls", format_seconds),
        *(Column(f"lost_{phase}_s", phase, format_seconds) for phase in ("detection", "restart", "restore", "redone")),
        Column("lost_checkpoint_s", "saving", format_seconds),
        Column("redone_steps", "steps redone", count),
        Column("projected_goodput_fraction", "goodput by the model", share),
    ),
    "Checkpoints": (
        Column("checkpoint_bytes", "size", format_bytes),
        Column("checkpoint_stall_s", "stall", format_seconds),
        Column("checkpoint_write_s", "write", format_seconds),
        Column("checkpoint_write_max_s", "slowest write", format_seconds),
        Column("checkpoint_bytes_per_s", "bandwidth", lambda rate: f"{format_bytes(rate)}/s"),
        Column("restore_s", "restore", format_seconds),
    ),
}


def imported_of(entry: ResultRow) -> Imported | None:
    return next((trial.imported for trial in entry.trials), None)


def columns_of(section: ComparisonResult) -> Sequence[Column] | None:
    if not section.comparison or section.comparison.shape not in ("tracked", "imported"):
        return None
    return SERVED if any(entry.value("requests_per_s") for entry in section.entries) else COLUMNS


def details(section: ComparisonResult) -> Iterator[tuple[str, Grid]]:
    entries = [entry for entry in section.entries if entry.row.status == "ok"] if columns_of(section) else []
    for title, columns in DETAILS.items():
        if any(entry.value(column.metric) for entry in entries for column in columns):
            shown = [one for one in columns if any(one.cell(entry.row) is not NOTHING for entry in entries)]
            rows = [[Cell(entry.label), *(column.cell(entry.row) for column in shown)] for entry in entries]
            yield title, Grid([title.lower(), *(column.title for column in shown)], rows)


def outcome(section: ComparisonResult) -> str | None:
    """What a job that stands alone achieved."""
    if not columns_of(section) or len(section.entries) > 1 or not section.ranked:
        return None
    name, value = section.entries[0].label, section.entries[0].value
    if not (step_s := value("step_s")):
        return f"{name} made {format_rate(value('output_tokens_per_s') or 0)} output tokens a second."
    figures: dict[str, tuple[str, Callable[[float], str]]] = {
        "{} tokens a second": ("tokens_per_s", format_rate),
        "an MFU of {}": ("mfu", share),
    }
    figures |= {
        "a goodput of {}": ("goodput_fraction", share),
        "{} per billion tokens": ("cost_per_billion_tokens_usd", format_usd),
    }
    said = [form.format(show(found)) for form, (metric, show) in figures.items() if (found := value(metric))]
    return f"{name} takes {format_seconds(step_s)} a step" + (f": {', '.join(said)}." if said else ".")


def charts(section: ComparisonResult) -> Iterator[Chart]:
    logged = [(style, entry, record) for style, entry in enumerate(section.entries) if (record := imported_of(entry))]
    if series := [Series(entry.label, style, record.curve) for style, entry, record in logged if record.curve[1:]]:
        steps, times = zip(*(point for one in series for point in one.points), strict=True)
        upright = Axis("step time", times, seconds, log=max(times) > 10 * min(times))
        (plane := Plane(Axis("step", steps, "{:,.0f}".format), upright)).draw(series[:MOST_SERIES])
        caption = "The whole log. Where it has many steps, the slowest of each stretch."
        yield Chart("steps", "Step time", caption, plane.svg("Step time"))
    timelines = [(e.label, t.timeline) for e in section.entries for t in e.full[:1] if t.timeline][:MOST_ROWS]
    if timelines:
        began = [timeline.seconds("startup") for _, timeline in timelines]
        ends = [timeline.spans[-1].end_s - start for (_, timeline), start in zip(timelines, began, strict=True)]
        rows, styles = (
            Rows(Axis("time since the first step", ends, seconds), [name for name, _ in timelines]),
            list(PHASES),
        )
        for index, ((_, timeline), start) in enumerate(zip(timelines, began, strict=True)):
            for span in (span for span in timeline.spans[:3000] if span.phase in PHASES):
                edges = rows.x(span.start_s - start), rows.x(span.end_s - start)
                rows.box(f"mark {colour(styles.index(span.phase))}", *edges, rows.y(index), 16)
        rows.legend([(name, style) for style, name in enumerate(PHASES.values())])
        yield Chart(
            "timeline", "Timeline", "The first round. Goodput is the share of useful steps.", rows.svg("Timeline")
        )
