"""The charts that any shape can have. Each is None where the runs have nothing for it."""

from __future__ import annotations

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.metrics import SCORE_UNITS
from evenbench.records.plan import Comparison
from evenbench.records.results import RankBy
from evenbench.records.trials import Grade
from evenbench.report.svg import MOST_SERIES, Axis, Chart, Plane, Point, Rows, Series, bare, colour, dollars, seconds
from evenbench.util.units import format_bytes

MOST_ROWS = 24
MOST_POINTS = 80
#: The metrics that a curve may show, the most telling first, each with its axis's title.
THREAD_RATES = {
    "output_tokens_per_s": "output tokens per second",
    "tokens_per_s": "tokens per second",
    "samples_per_s": "samples per second",
}
SWEPT_RATES: dict[str, tuple[str, Callable[[float], str]]] = {
    "samples_per_s": ("samples per second", "{:,.0f}".format),
    "bus_bytes_per_s": ("bus bandwidth, a second", format_bytes),
    "tflops_per_device": ("TFLOPS a device", "{:,.4g}".format),
}
SWEEP_CAPTION = "Each point is a comparison of its own, below."
#: Rows, each with the number of its colour and marker, which is the same in all of a ranking's charts.
Styled = list[tuple[int, ResultRow]]


def styled(ranking: Ranking) -> Styled:
    return [(style, row) for style, row in enumerate(ranking.rows) if row.is_ranked][:MOST_ROWS]


def coordinates(series: Sequence[Series]) -> tuple[list[float], list[float]]:
    """Return the x and the y of all their points."""
    points = [point for curve in series for point in curve.points]
    return [x for x, _ in points], [y for _, y in points]


def series_of(curves: dict[str, list[Point]]) -> list[Series]:
    return [Series(label, style, sorted(points)) for style, (label, points) in enumerate(curves.items())]


def speedups(ranking: Ranking, rank_by: RankBy) -> Chart | None:
    ratios = [(style, row.label, row.result.speedup) for style, row in styled(ranking) if row.result.speedup]
    if len(ratios) < 2:
        return None
    values = [ratio.value for _, _, ratio in ratios]
    bounds = [bound for _, _, ratio in ratios for bound in (ratio.low, ratio.high) if bound]
    # A very wide interval runs off the edge, or it would squeeze all the others.
    bounds = [min(max(bound, min(values) / 3), 3 * max(values)) for bound in bounds]
    axis = Axis("against the baseline; right is better", [0.8, 1.25, *values, *bounds], "{:g}×".format, log=True)
    rows = Rows(axis, [label for _, label, _ in ratios])
    margin = 1 + ranking.summary.margin
    rows.box("band", rows.x(1 / margin), rows.x(margin), (rows.top + rows.bottom) / 2, rows.bottom - rows.top)
    for index, (style, _, ratio) in enumerate(ratios):
        y = rows.y(index)
        if ratio.low and ratio.high:
            dashes = "" if ratio.paired else " dashed"
            rows.line(f"line {colour(style)}{dashes}", (rows.x(ratio.low), y), (rows.x(ratio.high), y))
        rows.marker(style, rows.x(ratio.value), y)
    title = "Work per dollar" if rank_by == "cost" else "Speed-up"
    caption = "Lines are intervals. One inside the band is a tie."
    if not all(ratio.paired for _, _, ratio in ratios):
        caption += " Dashed ones are unpaired."
    return Chart("speedups", title, caption, rows.svg(title))


def spread(
    ranking: Ranking, times_of: Callable[[ResultRow], list[float]], title: str | None = None, over: str | None = None
) -> Chart | None:
    """Draw a box plot of each row's times. By default they are of the primary metric, over the rounds or turns."""
    boxes = []
    for style, row in styled(ranking):
        times = times_of(row)
        if len(times) > 1 and row.result.mode:
            boxes.append((style, row, statistics.quantiles(times, n=20, method="inclusive")))
    if not boxes:
        return None
    first = boxes[0][1].result
    primary = ranking.metric(first.primary_metric or "wall_s")
    title = title or ranking.metric(primary.priced_from or primary.name).phrase.capitalize()
    over = over or ("turns" if first.mode == "turns" else "rounds")
    ends = [cut for _, _, cuts in boxes for cut in (cuts[0], cuts[-1])]
    rows = Rows(Axis(title.lower(), ends, seconds, log=max(ends) > 20 * min(ends)), [row.label for _, row, _ in boxes])
    for index, (style, _, cuts) in enumerate(boxes):
        y = rows.y(index)
        rows.line(f"line thin {colour(style)}", (rows.x(cuts[0]), y), (rows.x(cuts[-1]), y))
        rows.box(f"soft {colour(style)}", rows.x(cuts[4]), rows.x(cuts[14]), y, 14)
        rows.marker(style, rows.x(cuts[9]), y)
    return Chart("times", title, f"Over all {over}: the median, the middle half, and the middle 90%.", rows.svg(title))


def quality_curves(ranking: Ranking, rows: Styled, caption: str) -> Iterator[Chart | None]:
    """Draw the first round's grades against time, and against dollars."""
    against_time = []
    against_cost = []
    for style, row in rows:
        if not (grades := _first_rounds_grades(row)):
            continue
        label = row.label if row.is_ranked else f"{row.label} (not ranked)"
        against_time.append(Series(label, style, _thinned([(grade.train_s, grade.quality) for grade in grades])))
        if price := row.price:
            points = [(price.usd(grade.train_s), grade.quality) for grade in grades]
            against_cost.append(Series(label, style, _thinned(points)))
    yield _quality_chart(ranking, against_time, caption, in_dollars=False)
    yield _quality_chart(ranking, against_cost, caption, in_dollars=True)


def cost_against_time(ranking: Ranking) -> Chart | None:
    priced = [(style, row) for style, row in styled(ranking) if row.value("cost_usd")]
    if len(priced) < 2:
        return None
    to_target = all(row.value("cost_to_quality_usd") for _, row in priced)
    time_metric, cost_metric = ("time_to_quality_s", "cost_to_quality_usd") if to_target else ("wall_s", "cost_usd")
    series = [
        Series(row.label, style, [(row.value(time_metric) or 0, row.value(cost_metric) or 0)]) for style, row in priced
    ]
    times, costs = coordinates(series)
    what = "to the target" if to_target else "of one full trial"
    plane = Plane(Axis(f"time {what}", times, seconds), Axis(f"cost {what}", costs, dollars))

    points = sorted(zip(times, costs, strict=True))
    front = [point for index, point in enumerate(points) if all(point[1] < other[1] for other in points[:index])]
    stairs = [(plane.x(front[0][0]), plane.top)]
    for time, cost in front:
        stairs += [(plane.x(time), stairs[-1][1]), (plane.x(time), plane.y(cost))]
    plane.line("guide dashed", *stairs, (plane.right, stairs[-1][1]))
    plane.draw(series)
    caption = "From the full trials. Nothing measured both faster and cheaper than a point on the dashed Pareto front."
    return Chart("pareto", "Cost against time", caption, plane.svg("Cost against time"))


def memory_over_time(ranking: Ranking) -> Chart | None:
    timelines = [(style, row.label, row.full[0].usage.memory_timeline) for style, row in styled(ranking) if row.full]
    series = [Series(label, style, _thinned(points)) for style, label, points in timelines if len(points) > 1]
    if not series:
        return None
    times, sizes = coordinates(series)
    plane = Plane(Axis("time since launch", times, seconds), Axis("memory", sizes, bare(format_bytes)))
    plane.draw(series[:MOST_SERIES])
    caption = "The whole process tree, sampled, in one full trial. The table's peak also catches brief spikes."
    return Chart("memory", "Memory over time", caption, plane.svg("Memory over time"))


def thread_scaling(ranking: Ranking) -> Chart | None:
    """Draw one curve for each contender that a sweep of `threads` has made several of."""
    rows = [row for _, row in styled(ranking)]
    rate = next((name for name in THREAD_RATES if all(row.value(name) for row in rows)), None)
    curves: dict[str, list[Point]] = defaultdict(list)
    for row in rows:
        name = re.sub(r"\[threads=\d+\]|, threads=\d+|threads=\d+, ", "", row.label)
        speed = row.value(rate) or (row.times and 1 / statistics.geometric_mean(row.times))
        cores = row.result.facts.get("cores")
        if name != row.label and speed and isinstance(cores, list):
            curves[name].append((len(cores), speed))
    series = series_of(curves)
    if not any(len({x for x, _ in curve.points}) > 1 for curve in series):
        return None
    threads, speeds = coordinates(series)
    x_axis = Axis("threads, each with a core", threads, lambda count: f"{count:g}" if count % 1 == 0 else "", log=True)
    plane = Plane(x_axis, Axis(THREAD_RATES.get(rate or "", "per second"), speeds, "{:,.10g}".format))
    plane.draw(series[:MOST_SERIES])
    return Chart("scaling", "Scaling with threads", "The mean over all rounds.", plane.svg("Scaling with threads"))


def sweeps(rankings: Sequence[Ranking]) -> Iterator[Chart]:
    """Draw one curve per contender, over each numeric setting that was swept while the others stayed."""
    by_workload: dict[str, list[tuple[Comparison, ResultRow]]] = defaultdict(list)
    for ranking in rankings:
        if comparison := ranking.comparison:
            by_workload[comparison.workload or "commands"] += [(comparison, row) for row in ranking.ranked]
    has_sites = len({row.result.site for ranking in rankings for row in ranking.ranked}) > 1
    for workload, rows in by_workload.items():
        yield from _sweeps_of_workload(workload, rows, has_sites)


def _sweeps_of_workload(workload: str, rows: list[tuple[Comparison, ResultRow]], has_sites: bool) -> Iterator[Chart]:
    rate = next((name for name in SWEPT_RATES if all(row.value(name) for _, row in rows)), None)
    groups: dict[tuple[str, str], dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for comparison, row in rows:
        label = f"{row.result.contender} on {row.result.site}" if has_sites else row.label
        figure = row.value(rate) or (row.times and statistics.geometric_mean(row.times))
        swept = {key: comparison.params.get(key) for key in comparison.swept}
        for key, value in swept.items():
            if figure and type(value) in (int, float):
                rest = ", ".join(f"{other}={json.dumps(swept[other])}" for other in swept if other != key)
                groups[key, rest][label].append((float(value or 0), figure))
    y_title, y_format = SWEPT_RATES.get(rate or "", ("time", seconds))
    for (key, rest), curves in groups.items():
        series = series_of(curves)
        if any(len(curve.points) > 1 for curve in series):
            values, figures = coordinates(series)
            x_axis = Axis(key, values, format_bytes if key.endswith("_bytes") else "{:,g}".format, log=True)
            plane = Plane(x_axis, Axis(y_title, figures, y_format))
            plane.draw(series[:MOST_SERIES])
            title = f"{workload} by {key} ({rest})" if rest else f"{workload} by {key}"
            yield Chart(f"sweep-{key}", title, SWEEP_CAPTION, plane.svg(title))


def _quality_chart(ranking: Ranking, series: list[Series], caption: str, in_dollars: bool) -> Chart | None:
    if not series:
        return None
    name = ranking.quality_metric
    target = ranking.comparison.quality_target if ranking.comparison else None
    spent, qualities = coordinates(series)
    x_axis = Axis("cost of training", spent, dollars) if in_dollars else Axis("time", spent, seconds)
    spec = ranking.metric(name)
    show = spec.show if spec.better and spec.unit not in SCORE_UNITS else _percent
    y_axis = Axis(name, [*qualities, target or qualities[0]], show, from_zero=False)
    plane = Plane(x_axis, y_axis)
    if target:
        plane.guide(target, "target")
    plane.draw(series[:MOST_SERIES])
    title = f"{name.capitalize()} against {'dollars' if in_dollars else 'time'}"
    return Chart("quality-cost" if in_dollars else "quality-time", title, caption, plane.svg(title))


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _first_rounds_grades(row: ResultRow) -> list[Grade]:
    if not row.full:
        return []
    first = row.full[0]
    shortened = [trial for trial in row.trials if trial.kind == "short" and trial.round == first.round]
    return [grade for trial in (*reversed(shortened), first) for grade in trial.grades]


def _thinned(points: Sequence[Point]) -> list[Point]:
    """Keep the highest of each stretch, and the last."""
    size = -(-len(points) // MOST_POINTS)
    kept = [max(points[first : first + size], key=lambda point: point[1]) for first in range(0, len(points), size)]
    return kept if kept[-1] == points[-1] else [*kept, points[-1]]
