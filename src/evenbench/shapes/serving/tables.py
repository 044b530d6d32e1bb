"""The tables that only servers have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

from evenbench.analysis.rows import Ranking
from evenbench.records.loads import Turn
from evenbench.records.metrics import LATENCIES, LATENCY_STATISTICS
from evenbench.report.cells import NOTHING, Cell, Grid, columns, figure
from evenbench.shapes.serving.metrics import services_of
from evenbench.shapes.serving.words import COUNTS, first_rounds, name_of_load, shown_percentile
from evenbench.util.units import format_rate, format_seconds, format_usd

MOST_TURNS_SHOWN = 8
TURN_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "prompt_tokens": ("prompt tokens", "{:,.0f}".format),
    "cached_fraction": ("cached", "{:.0%}".format),
    "ttft_p50_s": ("median TTFT", format_seconds),
    "ttft_p90_s": ("p90 TTFT", format_seconds),
    "latency_p50_s": ("median latency", format_seconds),
}


def latency_table(ranking: Ranking) -> Grid | None:
    servers = first_rounds(ranking)
    has_rivals = len(ranking.rows) > 1
    has_limits = any(service.limits for _, service in servers)
    lines = []
    for wait, title in LATENCIES.items():
        for row, service in servers:
            if row.value(f"{wait}_p50_s") is None:
                continue
            cells = [Cell(title), Cell(row.label)] if has_rivals else [Cell(title)]
            names = [f"{wait}_{statistic}_s" for statistic in LATENCY_STATISTICS]
            cells += [column.cell(row.result) for column in columns(*names)]
            if has_limits:
                cells.append(figure(service.limits.get(wait), format_seconds))
            lines.append(cells)
    titles = ["", "contender"] if has_rivals else [""]
    titles += LATENCY_STATISTICS
    if has_limits:
        titles.append("limit")
    return Grid(titles, lines) if lines else None


def turn_table(ranking: Ranking) -> Grid | None:
    """Show the figures of each turn of a conversation, as means of the rounds."""
    rounds: dict[tuple[int, str], list[Turn]] = defaultdict(list)
    for row in ranking.finished:
        for turn in (turn for service in services_of(row.full) for turn in service.headline.by_turn):
            rounds[turn.number, row.label].append(turn)
    if not rounds:
        return None
    last = max(number for number, _ in rounds)
    # The second turn is the first that can find its history in a cache.
    shown = {1, *(round(2 + (last - 2) * step / (MOST_TURNS_SHOWN - 2)) for step in range(MOST_TURNS_SHOWN - 1))}
    names = [name for name in TURN_COLUMNS if any(name in turns[0].figures for turns in rounds.values())]
    has_rivals = len(ranking.rows) > 1
    lines = []
    for (number, label), turns in sorted(rounds.items(), key=lambda item: item[0][0]):
        if number not in shown:
            continue
        cells = [Cell(str(number)), Cell(label)] if has_rivals else [Cell(str(number))]
        cells.append(figure(sum(turn.ok for turn in turns), "{:,.0f}".format))
        for name in names:
            values = [turn.figures[name] for turn in turns if name in turn.figures]
            cells.append(figure(fmean(values) if len(values) == len(turns) else None, TURN_COLUMNS[name][1]))
        lines.append(cells)
    titles = ["turn", "contender", "ok"] if has_rivals else ["turn", "ok"]
    footnotes = [] if "cached_fraction" in names else ["The usage does not say how many prompt tokens were cached."]
    return Grid(titles + [TURN_COLUMNS[name][0] for name in names], lines, footnotes)


def search_table(ranking: Ranking) -> Grid | None:
    """List the loads of each first round's capacity search."""
    searched = [(row, service, service.search) for row, service in first_rounds(ranking) if service.search]
    if not searched:
        return None
    _, first, _ = searched[0]
    share = shown_percentile(first)
    has_prices = any(row.price for row, _, _ in searched)
    lines = []
    for row, service, search in searched:
        for load in sorted(service.loads, key=lambda load: (load.rate or 0, load.concurrency or 0)):
            rate = load.figures[load.throughput_metric]
            kept = Cell("kept", kind="same") if load.keeps_limits(search.percentile) else Cell("broken", kind="warning")
            cells = [Cell(row.label), Cell(name_of_load(load)), figure(rate, format_rate)]
            cells += [figure(load.figures.get(f"{wait}_p{share}_s"), format_seconds) for wait in first.limits]
            cells.append(kept if load.rate else NOTHING)
            if has_prices:
                cost = row.price.usd(1e6 / rate) if row.price and rate else None
                cells.append(figure(cost, format_usd))
            lines.append(cells)
    titles = ["first search", "load", f"{COUNTS[first.headline.throughput_metric][0]}/s"]
    titles += [*(f"{LATENCIES[wait]} p{share}" for wait in first.limits), "limits"]
    if has_prices:
        titles.append("per M")
    return Grid(titles, lines)
