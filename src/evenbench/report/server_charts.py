"""The charts that only servers have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from evenbench.analysis.rows import ComparisonResult
from evenbench.analysis.serving import services_of
from evenbench.records.loads import Load
from evenbench.report.servers import NAMES, served, shown_percentile
from evenbench.report.svg import MOST_SERIES, Axis, Chart, Plane, Point, Series, dollars, seconds

THROUGHPUT = "output tokens per second"


def curves(section: ComparisonResult) -> Iterator[Chart]:
    """Latency and cost against throughput, over the rates that the searches tried."""
    searched = [(entry, service) for entry, service in served(section) if service.search and entry.is_ranked]
    if not searched:
        return
    loads: list[list[Load]] = [
        [load for service in services_of(entry.full) for load in service.loads if load.rate and load.ok]
        for entry, _ in searched
    ]
    styles, limits = [section.entries.index(entry) for entry, _ in searched], searched[0][1].limits
    share = shown_percentile(searched[0][1])
    caption = "Each point is one open loop of a search, from any round."
    for name in dict.fromkeys([*limits, "latency"]):
        metric, title = f"{name}_p{share}_s", f"p{share} {NAMES[name]}"
        series = [
            Series(
                entry.label,
                style,
                [(one.figures["output_tokens_per_s"], one.figures[metric]) for one in own if metric in one.figures],
            )
            for (entry, _), style, own in zip(searched, styles, loads, strict=True)
        ]
        if plane := _plane(series, title, limits.get(name)):
            title = f"{title} against throughput"
            yield Chart(f"curve-{name}", title, caption, plane.svg(title))

    costs = [
        Series(
            entry.label,
            style,
            [(rate, entry.price.usd(1e6 / rate)) for load in own if (rate := load.figures["output_tokens_per_s"])],
        )
        for (entry, _), style, own in zip(searched, styles, loads, strict=True)
        if entry.price
    ]
    if plane := _plane(costs, "per million output tokens", None, in_dollars=True):
        title = "Cost against throughput"
        yield Chart("curve-cost", title, f"{caption} Not all of them kept the limits.", plane.svg(title))


def swept_curves(sections: Sequence[ComparisonResult]) -> Iterator[Chart]:
    """The same curve, from comparisons that sweep the concurrency or the rate."""
    groups: dict[str, dict[str, list[Point]]] = {}
    for section in sections:
        comparison = section.comparison
        if comparison and section.has_servers and {"concurrency", "rate"} & set(comparison.swept):
            rest = [f"{key}={comparison.params[key]}" for key in comparison.swept if key not in ("concurrency", "rate")]
            for entry in section.ranked:
                if (rate := entry.value("output_tokens_per_s")) and (latency := entry.value("latency_p90_s")):
                    group = groups.setdefault(", ".join([str(comparison.workload), *rest]), {})
                    group.setdefault(entry.label, []).append((rate, latency))
    for name, group in groups.items():
        series = [Series(label, style, points) for style, (label, points) in enumerate(group.items())]
        if plane := _plane(series, "p90 latency", None, joined=True):
            title = f"{name}: latency against throughput"
            yield Chart("sweep-curve", title, "Each point is a comparison of its own, below.", plane.svg(title))


def _plane(
    series: list[Series], title: str, limit: float | None, in_dollars: bool = False, joined: bool = False
) -> Plane | None:
    series = [one for one in series if one.points][:MOST_SERIES]
    if not series:
        return None
    rates, values = zip(*(point for one in series for point in one.points), strict=True)
    upright = Axis(title, [*values, limit or 0], dollars if in_dollars else seconds)
    plane = Plane(Axis(THROUGHPUT, rates, "{:,g}".format), upright)
    if limit:
        plane.guide(limit, "limit")
    plane.draw(series) if joined else plane.scatter(series)
    return plane
