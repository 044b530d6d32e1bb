"""The tables and sentences that only servers have."""

from __future__ import annotations

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.serving import CAPACITY, services_of
from evenbench.records.loads import PERCENTILES, Load, Service
from evenbench.report.cells import NOTHING, Cell, Column, Grid, figure, percent
from evenbench.util.units import format_bytes, format_rate, format_seconds, format_usd

NAMES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "first_answer": "first answer", "latency": "latency"}
COLUMNS = (
    Column(CAPACITY, "capacity/s", format_rate),
    Column("output_tokens_per_s", "tokens/s", format_rate),
    Column("requests_per_s", "requests/s", format_rate, optional=True),
    Column("good_requests_per_s", "good/s", format_rate, optional=True),
    Column("requests_ok", "ok", "{:,.0f}".format, optional=True),
    Column("requests_failed", "failed", "{:,.0f}".format),
    Column("startup_s", "start-up", format_seconds),
    Column("peak_memory_bytes", "peak memory", format_bytes),
    Column("peak_gpu_memory_bytes", "GPU memory", format_bytes),
    Column("energy_per_output_token_j", "J/token", "{:.3g}".format, optional=True),
    Column("accuracy", "accuracy", percent),
)


def served(section: ComparisonResult) -> list[tuple[ResultRow, Service]]:
    """Each server that ran, with its first round."""
    return [(e, service) for e in section.entries if e.row.status == "ok" for service in services_of(e.full[:1])]


def latencies(section: ComparisonResult) -> Grid | None:
    rows, entries = [], served(section)
    parts = ("mean", *(f"p{share}" for share in PERCENTILES))
    has_limits = any(service.limits for _, service in entries)
    for name, title in NAMES.items():
        for entry, service in entries:
            if entry.value(f"{name}_p50_s") is not None:
                cells = [Column(f"{name}_{part}_s", "", format_seconds).cell(entry.row) for part in parts]
                limit = [figure(service.limits.get(name), format_seconds)] * has_limits
                rows.append([Cell(title), *[Cell(entry.label)] * (len(section.entries) > 1), *cells, *limit])
    titles = ["", *["contender"] * (len(section.entries) > 1), *parts, *["limit"] * has_limits]
    return Grid(titles, rows) if rows else None


def searches(section: ComparisonResult) -> Grid | None:
    """The loads of each first round's capacity search."""
    entries = [(entry, service, service.search) for entry, service in served(section) if service.search]
    if not entries:
        return None
    share, limited, rows = shown_percentile(entries[0][1]), list(entries[0][1].limits), []
    for entry, service, search in entries:
        for load in sorted(service.loads, key=lambda load: (load.rate or 0, load.concurrency or 0)):
            tokens_per_s, kept = load.figures["output_tokens_per_s"], load.keeps_limits(search.percentile)
            cost = entry.price.usd(1e6 / tokens_per_s) if entry.price and tokens_per_s else None
            rows.append(
                [
                    Cell(entry.label),
                    Cell(name_of_load(load)),
                    figure(tokens_per_s, format_rate),
                    *(figure(load.figures.get(f"{name}_p{share}_s"), format_seconds) for name in limited),
                    Cell("kept" if kept else "broken", kind="same" if kept else "warning") if load.rate else NOTHING,
                    figure(cost, format_usd),
                ]
            )
    titles = ["first search", "load", "tokens/s", *(f"{NAMES[name]} p{share}" for name in limited), "limits", "per M"]
    end = None if any(entry.price for entry, *_ in entries) else -1
    return Grid(titles[:end], [row[:end] for row in rows])


def shown_percentile(service: Service) -> int:
    """The nearest to the search's of those that a load keeps."""
    return min(PERCENTILES, key=lambda share: abs(share - (service.search.percentile if service.search else 99)))


def name_of_load(load: Load, noun: str = "") -> str:
    if load.concurrency:
        return f"{load.concurrency:,}{noun.removesuffix('s' * (load.concurrency == 1))} at once"
    return f"{format_rate(load.rate)}{noun} a second" if load.rate else f"all{noun} at once"


def limits_of(service: Service) -> str:
    limits = " and ".join(f"{NAMES[name]} ≤ {format_seconds(limit)}" for name, limit in service.limits.items())
    return f"p{service.search.percentile:g} {limits}" if service.search else limits


def outcome(entry: ResultRow) -> str | None:
    """What one server achieved, as the end of a sentence."""
    services, value = services_of(entry.full), entry.value
    if not services:
        return None
    service, cost = services[0], value("cost_per_million_output_tokens_usd")
    paid = f", for {format_usd(cost)} per million output tokens" if cost else ""
    if service.search and (capacity := value(CAPACITY)):
        return f"keeps {limits_of(service)} up to {format_rate(capacity)} requests a second{paid}"
    if service.search:
        return f"keeps {limits_of(service)} at no rate" + (" in some rounds" if not entry.has_no_capacity else "")
    name = "ttft" if value("ttft_p50_s") else "latency"
    load = name_of_load(service.headline, " requests")
    speed = f"makes {format_rate(value('output_tokens_per_s') or 0)} tokens a second under {load}"
    return f"{speed}, with a median {NAMES[name]} of {format_seconds(value(f'{name}_p50_s') or 0)}{paid}"


def method(section: ComparisonResult) -> str:
    entries = served(section)
    if not entries:
        return ""
    service, work = entries[0][1], entries[0][0].row.work
    sizes = f"{work.get('input_tokens')} tokens in and {work.get('output_tokens')} out"
    prompts = sizes if work.get("prompts") == "synthetic" else "prompts from a file"
    text = f" {'Streamed' if work.get('stream') else 'Whole'} {work.get('endpoint')} requests, {prompts}"
    if service.search:
        text += f". Figures are at each one's capacity, found to within {service.search.resolution:.0%}."
    else:
        reached = max(int(entry.value("most_concurrent_requests") or 0) for entry, _ in entries)
        processes = max(one.headline.generator.processes for _, one in entries)
        text += f", {name_of_load(service.headline)}; {reached:,} were open at most, from "
        text += "1 process." if processes == 1 else f"{processes} processes."
    if any(entry.contender and entry.contender.is_endpoint for entry, _ in entries):
        text += " The machine named is the client's; an endpoint's own is unknown."
    return text
