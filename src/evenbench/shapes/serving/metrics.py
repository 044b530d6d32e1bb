"""A server's metrics."""

from __future__ import annotations

from collections import Counter

from evenbench.analysis.stats.intervals import summarise
from evenbench.records.loads import Load, Service
from evenbench.records.metrics import SERVER_GAUGES, metered, spec_of
from evenbench.records.results import Metric, Source
from evenbench.records.trials import Trial

CAPACITY = "capacity_requests_per_s"
#: The beginnings of the names of the metrics that rest on counts of tokens.
COUNTED = ("output_tokens_per_s", "tokens_per_s", "tpot_", "energy_per_")
#: NVML's energy counter is too coarse for a shorter load.
MIN_ENERGY_S = 2.0


def services_of(trials: list[Trial]) -> list[Service]:
    return [trial.service for trial in trials if trial.service]


def errors_of(loads: list[Load]) -> Counter[str]:
    return sum((Counter(load.errors) for load in loads), Counter[str]())


def primary_metric(service: Service) -> str:
    """Choose what ranks it. At a fixed rate all that keep up have the same throughput, so latency decides there."""
    if service.search:
        return CAPACITY
    return service.headline.throughput_metric if service.headline.concurrency else "latency_p50_s"


def figures_of(service: Service) -> dict[str, float]:
    """Return one round's figures."""
    load = service.headline
    figures = dict(load.figures)
    if load.energy_j and load.output_tokens and load.seconds >= MIN_ENERGY_S:
        figures |= {"energy_j": load.energy_j, "energy_per_output_token_j": load.energy_j / load.output_tokens}
    if service.search and service.capacity:
        figures[CAPACITY] = service.capacity
    elif service.search:  # Its throughput and energy would be those of a service that nobody asked for.
        figures = {name: value for name, value in figures.items() if not _is_of_throughput(name)}
    start = {"startup_s": service.startup_s, "first_step_s": service.first_reply_s}
    return figures | {name: value for name, value in start.items() if value}


def server_metrics(trials: list[Trial]) -> dict[str, Metric]:
    services = services_of(trials)
    loads = [service.headline for service in services]
    rounds = [figures_of(service) for service in services]
    has_estimates = any(load.estimated for load in loads)
    metrics = {}
    for name in rounds[0]:
        if all(name in figures for figures in rounds):  # A mean over only the lucky rounds would flatter.
            metrics[name] = summarise([figures[name] for figures in rounds], _source_of(name, has_estimates))
    capacity = metrics.get(CAPACITY)
    if capacity and capacity.high:
        # Each round's figure is the low end of its search's last bracket.
        capacity.high *= 1 + max(service.search.resolution for service in services if service.search)

    counts = {
        "requests_ok": sum(load.ok for load in loads),
        "requests_failed": sum(load.failed for load in loads),
        **{f"errors_{kind}": count for kind, count in errors_of(loads).items()},
        "most_concurrent_requests": max(load.most_at_once for load in loads),
    }
    metrics |= {name: Metric(value=count) for name, count in counts.items()}
    metrics["generator_cpu_s"] = summarise([load.generator.cpu_s for load in loads])
    metrics["generator_lag_p99_s"] = summarise([load.generator.lag_p99_s for load in loads])
    # A server's totals and means would be mostly of its start and its idle time.
    for name in metered("peak"):
        if peaks := [peak for trial in trials if (peak := trial.usage.reading(name))]:
            metrics[name] = summarise(peaks)
    return metrics


def _source_of(name: str, has_estimates: bool) -> Source:
    if name in SERVER_GAUGES:
        return "reported"
    return "derived" if has_estimates and name.startswith(COUNTED) else "measured"


def _is_of_throughput(name: str) -> bool:
    spec = spec_of(name)
    return spec.is_rate or spec.unit == "J"
