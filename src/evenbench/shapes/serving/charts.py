"""The charts that only servers have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.loads import Load
from evenbench.records.metrics import LATENCIES
from evenbench.report.charts import SWEEP_CAPTION, coordinates
from evenbench.report.svg import MOST_SERIES, Axis, Chart, Plane, Point, Series, dollars, seconds
from evenbench.shapes.serving.metrics import services_of
from evenbench.shapes.serving.words import COUNTS, first_rounds, shown_percentile

#: The settings that make a load heavier or lighter.
INTENSITIES = ("concurrency", "rate")


def search_curves(ranking: Ranking) -> Iterator[Chart]:
    """Draw latency and cost against throughput, over the rates that the searches tried."""
    searched = {row: service for row, service in first_rounds(ranking) if service.search and row.is_ranked}
    if not searched:
        return
    first = next(iter(searched.values()))
    share = shown_percentile(first)
    noun = COUNTS[first.headline.throughput_metric][1]
    caption = "Each point is one open loop of a search, from any round."
    for wait in dict.fromkeys([*first.limits, "latency"]):
        series = [
            Series(row.label, ranking.rows.index(row), _latency_points(row, f"{wait}_p{share}_s")) for row in searched
        ]
        measure = f"p{share} {LATENCIES[wait]}"
        if plane := _plane(series, noun, measure, first.limits.get(wait)):
            title = f"{measure} against throughput"
            yield Chart(f"curve-{wait}", title, caption, plane.svg(title))

    series = [Series(row.label, ranking.rows.index(row), _cost_points(row)) for row in searched]
    if plane := _plane(series, noun, f"per million {noun}", None, in_dollars=True):
        title = "Cost against throughput"
        yield Chart("curve-cost", title, f"{caption} Not all of them kept the limits.", plane.svg(title))


def swept_curves(rankings: Sequence[Ranking]) -> Iterator[Chart]:
    """Draw latency against throughput, through the comparisons that sweep the concurrency or the rate."""
    groups: dict[tuple[str, str], dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for ranking in rankings:
        comparison = ranking.comparison
        if not comparison or not set(INTENSITIES) & set(comparison.swept):
            continue
        rest = [f"{key}={comparison.params[key]}" for key in comparison.swept if key not in INTENSITIES]
        name = ", ".join([str(comparison.workload), *rest])
        for row in ranking.ranked:
            throughput = "texts_per_s" if row.value("texts_per_s") else "output_tokens_per_s"
            rate = row.value(throughput)
            latency = row.value("latency_p90_s")
            if rate and latency:
                groups[name, COUNTS[throughput][1]][row.label].append((rate, latency))
    for (name, noun), curves in groups.items():
        series = [Series(label, style, points) for style, (label, points) in enumerate(curves.items())]
        if plane := _plane(series, noun, "p90 latency", None, joined=True):
            title = f"{name}: latency against throughput"
            yield Chart("sweep-curve", title, SWEEP_CAPTION, plane.svg(title))


def _open_loops(row: ResultRow) -> list[Load]:
    return [load for service in services_of(row.full) for load in service.loads if load.rate and load.ok]


def _latency_points(row: ResultRow, metric: str) -> list[Point]:
    return [
        (load.figures[load.throughput_metric], load.figures[metric])
        for load in _open_loops(row)
        if metric in load.figures
    ]


def _cost_points(row: ResultRow) -> list[Point]:
    price = row.price
    rates = [load.figures[load.throughput_metric] for load in _open_loops(row)]
    return [(rate, price.usd(1e6 / rate)) for rate in rates if rate] if price else []


def _plane(
    series: list[Series], noun: str, title: str, limit: float | None, in_dollars: bool = False, joined: bool = False
) -> Plane | None:
    series = [curve for curve in series if curve.points][:MOST_SERIES]
    if not series:
        return None
    rates, values = coordinates(series)
    y_axis = Axis(title, [*values, limit or 0], dollars if in_dollars else seconds)
    plane = Plane(Axis(f"{noun} per second", rates, "{:,g}".format), y_axis)
    if limit:
        plane.guide(limit, "limit")
    if joined:
        plane.draw(series)
    else:
        plane.scatter(series)
    return plane
