"""The charts of a report. Each is left out where the runs have nothing for it."""

from __future__ import annotations

import json
import re
import statistics
from collections.abc import Callable, Iterator, Sequence

from evenbench.analysis.metrics import compile_s
from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.serving import services_of
from evenbench.records.results import RankBy
from evenbench.records.trials import Grade
from evenbench.report.sentences import name_of_time
from evenbench.report.svg import MOST_SERIES, Axis, Chart, Plane, Point, Rows, Series, bare, colour, dollars, seconds
from evenbench.util.units import format_bytes

MOST_ROWS, MOST_POINTS = 24, 80
RATES = {
    "output_tokens_per_s": "output tokens per second",
    "tokens_per_s": "tokens per second",
    "samples_per_s": "samples per second",
}
SWEPT_RATES: dict[str, tuple[str, Callable[[float], str]]] = {
    "samples_per_s": ("samples per second", "{:,.0f}".format),
    "bus_bytes_per_s": ("bus bandwidth, a second", format_bytes),
    "tflops_per_device": ("TFLOPS a device", "{:,.4g}".format),
}
PHASES = ("start-up", "compiling", "training", "the rest")


def charts_of(section: ComparisonResult, rank_by: RankBy) -> list[Chart]:
    entries = [(style, entry) for style, entry in enumerate(section.entries) if entry.is_ranked][:MOST_ROWS]
    # Quality against time is a fair picture even of whole jobs whose work differs.
    finished = [(style, entry) for style, entry in enumerate(section.entries) if entry.row.status == "ok"]
    graded = finished if section.has_whole_jobs else [] if section.has_servers else entries
    charts = (
        _speedups(section, entries, rank_by),
        _distributions(entries),
        _quality(section, graded, in_dollars=False),
        _quality(section, graded, in_dollars=True),
        _pareto(entries),
        _wall_time(entries),
        _memory(entries),
        _scaling(entries),
    )
    return [chart for chart in charts if chart]


def sweeps(sections: Sequence[ComparisonResult]) -> Iterator[Chart]:
    """One curve per contender, over each numeric setting that was swept while the others stayed."""
    groups: dict[tuple[str, str, str], dict[str, list[Point]]] = {}
    timed = [(s.comparison, entry) for s in sections for entry in s.ranked if s.comparison and not s.has_servers]
    has_sites = len({entry.row.site for _, entry in timed}) > 1
    rates: dict[str, str | None] = {}
    for comparison, entry in timed:
        workload = comparison.workload or "commands"
        if workload not in rates:
            own = [other for one, other in timed if one.workload == comparison.workload]
            rates[workload] = next((name for name in SWEPT_RATES if all(other.value(name) for other in own)), None)
        figure = entry.value(rates[workload]) or (entry.times and statistics.geometric_mean(entry.times))
        for key in comparison.swept:
            if figure and type(value := comparison.params.get(key)) in (int, float):
                rest = ", ".join(f"{k}={json.dumps(comparison.params.get(k))}" for k in comparison.swept if k != key)
                curves = groups.setdefault((workload, key, rest), {})
                curves.setdefault(
                    f"{entry.row.contender} on {entry.row.site}" if has_sites else entry.label, []
                ).append((float(value or 0), figure))
    for (workload, key, rest), curves in groups.items():
        series = [Series(label, style, sorted(points)) for style, (label, points) in enumerate(curves.items())]
        if any(len(one.points) > 1 for one in series):
            x = Axis(
                key,
                [x for one in series for x, _ in one.points],
                format_bytes if key.endswith("_bytes") else "{:,g}".format,
                log=True,
            )
            y = SWEPT_RATES.get(rates[workload] or "", ("time", seconds))
            plane = Plane(x, Axis(y[0], [y for one in series for _, y in one.points], y[1]))
            plane.draw(series[:MOST_SERIES])
            title = f"{workload} by {key}" + (f" ({rest})" if rest else "")
            yield Chart(f"sweep-{key}", title, "Each point is a comparison of its own, below.", plane.svg(title))


def _speedups(section: ComparisonResult, entries: list[tuple[int, ResultRow]], rank_by: RankBy) -> Chart | None:
    ratios = [(style, entry, entry.row.speedup) for style, entry in entries if entry.row.speedup]
    if len(ratios) < 2:
        return None
    margin, values = 1 + section.summary.margin, [ratio.value for _, _, ratio in ratios]
    # A very wide interval runs off the edge, or it would squeeze all the others.
    bounds = [min(max(b, min(values) / 3), 3 * max(values)) for *_, r in ratios for b in (r.low, r.high) if b]
    title = "Work per dollar" if rank_by == "cost" else "Speed-up"
    axis = Axis("against the baseline; right is better", [0.8, 1.25, *values, *bounds], "{:g}×".format, log=True)
    rows = Rows(axis, [entry.label for _, entry, _ in ratios])
    rows.box("band", rows.x(1 / margin), rows.x(margin), (rows.top + rows.bottom) / 2, rows.bottom - rows.top)
    for index, (style, _, ratio) in enumerate(ratios):
        if ratio.low and ratio.high:
            ends = ((rows.x(bound), rows.y(index)) for bound in (ratio.low, ratio.high))
            rows.line(f"line {colour(style)}{'' if ratio.paired else ' dashed'}", *ends)
        rows.marker(style, rows.x(ratio.value), rows.y(index))
    dashes = "" if all(ratio.paired for *_, ratio in ratios) else " Dashed ones are unpaired."
    return Chart("speedups", title, f"Lines are intervals. One inside the band is a tie.{dashes}", rows.svg(title))


def _distributions(entries: list[tuple[int, ResultRow]]) -> Chart | None:
    samples = []
    for style, entry in entries:
        loops = [t.loop for t in entry.trials if t.kind == "timing" and t.loop and t.mode == entry.row.mode]
        times = [leg.step_s for loop in loops for leg in loop.turns or loop.stretches] or entry.times
        if services := services_of(entry.full):
            times = [one.latency_s for service in services for one in service.headline.samples if one.latency_s]
        if len(times) > 1 and entry.row.mode:
            samples.append((style, entry, statistics.quantiles(times, n=20, method="inclusive")))
    if not samples:
        return None
    first = samples[0][1]
    title = name_of_time(first.row.primary_metric).capitalize()
    unit = "turns" if first.row.mode == "turns" else "rounds"
    if services_of(first.full):
        title, unit = "Latency", "sampled requests"
    ends = [cut for *_, cuts in samples for cut in (cuts[0], cuts[-1])]
    axis = Axis(title.lower(), ends, seconds, log=max(ends) > 20 * min(ends))
    rows = Rows(axis, [entry.label for _, entry, _ in samples])
    for index, (style, _, cuts) in enumerate(samples):
        y = rows.y(index)
        rows.line(f"line thin {colour(style)}", (rows.x(cuts[0]), y), (rows.x(cuts[-1]), y))
        rows.box(f"soft {colour(style)}", rows.x(cuts[4]), rows.x(cuts[14]), y, 14)
        rows.marker(style, rows.x(cuts[9]), y)
    return Chart("times", title, f"Over all {unit}: the median, the middle half, and the middle 90%.", rows.svg(title))


def _quality(section: ComparisonResult, entries: list[tuple[int, ResultRow]], in_dollars: bool) -> Chart | None:
    series = []
    for style, entry in entries:
        price = entry.price
        grades = _curve(entry) if entry.full and (price or not in_dollars) else []
        points = [
            (price.usd(grade.train_s) if in_dollars and price else grade.train_s, grade.quality) for grade in grades
        ]
        label = entry.label if entry.is_ranked else f"{entry.label} (not ranked)"
        series += [Series(label, style, _thinned(points))] if points else []
    if not series:
        return None
    name, target = section.quality_metric, section.comparison and section.comparison.quality_target
    spent, qualities = zip(*(point for one in series for point in one.points), strict=True)
    x = Axis("cost of training", spent, dollars) if in_dollars else Axis("time", spent, seconds)
    plane = Plane(x, Axis(name, [*qualities, target or qualities[0]], lambda q: f"{100 * q:.4g}%", from_zero=False))
    if target:
        plane.guide(target, "target")
    plane.draw(series[:MOST_SERIES])
    title = f"{name.capitalize()} against {'dollars' if in_dollars else 'time'}"
    caption = "One full trial each, graded by the harness. Compiling counts; start-up does not."
    if section.has_whole_jobs:
        caption = "Each point is a whole job of the first round, from its launch to its saved result."
    return Chart(f"quality-{'cost' if in_dollars else 'time'}", title, caption, plane.svg(title))


def _curve(entry: ResultRow) -> list[Grade]:
    first = entry.full[0]
    shorter = [trial for trial in entry.trials if trial.kind == "short" and trial.round == first.round]
    return [grade for trial in (*reversed(shorter), first) for grade in trial.grades]


def _scaling(entries: list[tuple[int, ResultRow]]) -> Chart | None:
    """One curve for each contender that a sweep of `threads` has made several of."""
    rates = (name for name in RATES if all(entry.value(name) for _, entry in entries))
    rate, curves = next(rates, None), dict[str, list[Point]]()
    for _, entry in entries:
        name = re.sub(r"\[threads=\d+\]|, threads=\d+|threads=\d+, ", "", entry.label)
        speed = entry.value(rate) or (entry.times and 1 / statistics.geometric_mean(entry.times))
        if name != entry.label and speed and isinstance(cores := entry.row.facts.get("cores"), list):
            curves.setdefault(name, []).append((len(cores), speed))
    series = [Series(label, style, sorted(points)) for style, (label, points) in enumerate(curves.items())]
    if not any(len({x for x, _ in one.points}) > 1 for one in series):
        return None
    threads, speeds = zip(*(point for one in series for point in one.points), strict=True)
    x = Axis("threads, each with a core", threads, lambda count: f"{count:g}" if count % 1 == 0 else "", log=True)
    plane = Plane(x, Axis(RATES.get(rate or "", "per second"), speeds, "{:,.10g}".format))
    plane.draw(series[:MOST_SERIES])
    return Chart("scaling", "Scaling with threads", "The mean over all rounds.", plane.svg("Scaling with threads"))


def _pareto(entries: list[tuple[int, ResultRow]]) -> Chart | None:
    priced = [(style, entry) for style, entry in entries if entry.value("cost_usd")]
    to_target = all(entry.value("cost_to_quality_usd") for _, entry in priced)
    metrics = ("time_to_quality_s", "cost_to_quality_usd") if to_target else ("wall_s", "cost_usd")
    series = [Series(e.label, style, [(e.value(metrics[0]) or 0, e.value(metrics[1]) or 0)]) for style, e in priced]
    if len(series) < 2:
        return None
    points, what = sorted(one.points[0] for one in series), "to the target" if to_target else "of one full trial"
    front = [point for index, point in enumerate(points) if all(point[1] < other[1] for other in points[:index])]
    times, costs = zip(*points, strict=True)
    plane = Plane(Axis(f"time {what}", times, seconds), Axis(f"cost {what}", costs, dollars))
    stairs = [(plane.x(front[0][0]), plane.top)]
    for time, cost in front:
        stairs += [(plane.x(time), stairs[-1][1]), (plane.x(time), plane.y(cost))]
    plane.line("guide dashed", *stairs, (plane.right, stairs[-1][1]))
    plane.draw(series)
    caption = "From the full trials. Nothing measured both faster and cheaper than a point on the dashed Pareto front."
    return Chart("pareto", "Cost against time", caption, plane.svg("Cost against time"))


def _wall_time(entries: list[tuple[int, ResultRow]]) -> Chart | None:
    bars = []
    for _, entry in entries:
        for trial in entry.full[:1]:
            if (loop := trial.loop) and loop.warm_up and trial.wall_s:
                parts = [loop.startup_s or 0, compile_s(loop), loop.train_s - compile_s(loop)]
                bars.append((entry.label, [*parts, max(0, trial.wall_s - sum(parts))]))
    if not bars:
        return None
    rows = Rows(Axis("wall time", [sum(parts) for _, parts in bars], seconds), [label for label, _ in bars])
    for index, (_, parts) in enumerate(bars):
        for phase in range(len(PHASES)):
            rows.box(f"phase p{phase}", rows.x(sum(parts[:phase])), rows.x(sum(parts[: phase + 1])), rows.y(index), 16)
    rows.legend([(name, phase) for phase, name in enumerate(PHASES)], phases=True)
    title = "Where the wall time went"
    return Chart("wall-time", title, "One full trial each. Pauses for grading are left out.", rows.svg(title))


def _memory(entries: list[tuple[int, ResultRow]]) -> Chart | None:
    timelines = [(style, entry.label, entry.full[0].usage.memory_timeline) for style, entry in entries if entry.full]
    series = [Series(label, style, _thinned(points)) for style, label, points in timelines if len(points) > 1]
    if not series:
        return None
    times, sizes = zip(*(point for one in series for point in one.points), strict=True)
    plane = Plane(Axis("time since launch", times, seconds), Axis("memory", sizes, bare(format_bytes)))
    plane.draw(series[:MOST_SERIES])
    caption = "The whole process tree, sampled, in one full trial. The table's peak also catches brief spikes."
    return Chart("memory", "Memory over time", caption, plane.svg("Memory over time"))


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Keep the highest of each stretch, and the last."""
    size = -(-len(points) // MOST_POINTS)
    kept = [max(points[first : first + size], key=lambda point: point[1]) for first in range(0, len(points), size)]
    return kept if kept[-1] == points[-1] else [*kept, points[-1]]
