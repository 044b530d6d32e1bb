"""A server's metrics, and the reasons not to take them at face value."""

from __future__ import annotations

from collections import Counter

from evenbench.analysis.stats.intervals import summarise
from evenbench.records.loads import PERCENTILES, Load, Service
from evenbench.records.results import Metric, Source
from evenbench.records.trials import Trial
from evenbench.util.units import count_of, format_seconds

CAPACITY = "capacity_requests_per_s"
#: They rest on counts of tokens.
COUNTED = ("output_tokens_per_s", "tokens_per_s", "tpot_", "energy_per_")
#: NVML's energy counter is too coarse for a shorter load.
MIN_ENERGY_S = 2.0
BUSY_GENERATOR = 0.9
#: A lag matters above this, and above this share of the median wait for a first token.
LEAST_LAG_S, LAG_SHARE = 0.01, 0.1
#: Of the prompt tokens, beyond the shared prefix and a chat template's opening.
CACHED_SHARE, TEMPLATE_TOKENS = 0.2, 48


def services_of(trials: list[Trial]) -> list[Service]:
    return [trial.service for trial in trials if trial.service]


def primary_metric(service: Service) -> str:
    """At a fixed rate every server that keeps up has the same throughput, so latency decides there."""
    if service.search:
        return CAPACITY
    return "output_tokens_per_s" if service.headline.concurrency else "latency_p50_s"


def figures_of(service: Service) -> dict[str, float]:
    load = service.headline
    figures = dict(load.figures)
    if load.energy_j and load.output_tokens and load.seconds >= MIN_ENERGY_S:
        figures |= {"energy_j": load.energy_j, "energy_per_output_token_j": load.energy_j / load.output_tokens}
    if service.search and service.capacity:
        figures[CAPACITY] = service.capacity
    elif service.search:  # Its throughput and cost would be those of a service that nobody asked for.
        figures = {name: value for name, value in figures.items() if not name.endswith(("_per_s", "_j"))}
    extras = {"startup_s": service.startup_s, "first_step_s": service.first_reply_s}
    return figures | {name: value for name, value in extras.items() if value}


def metrics_of(trials: list[Trial], quality_metric: str, graded: list[Trial]) -> dict[str, Metric]:
    services = services_of(trials)
    loads, rounds = [service.headline for service in services], list(map(figures_of, services))
    is_estimate = any(load.estimated for load in loads)
    metrics = {}
    for name in rounds[0]:
        if all(name in figures for figures in rounds):  # A mean over only the lucky rounds would flatter.
            source: Source = "derived" if is_estimate and name.startswith(COUNTED) else "measured"
            metrics[name] = summarise([figures[name] for figures in rounds], source)
    if (capacity := metrics.get(CAPACITY)) and capacity.high:
        # Each round's figure is the low end of its search's last bracket.
        capacity.high *= 1 + max(service.search.resolution for service in services if service.search)
    counts = {"requests_ok": sum(load.ok for load in loads), "requests_failed": sum(load.failed for load in loads)}
    counts |= {f"errors_{kind}": count for kind, count in _errors(loads).items()}
    counts["most_concurrent_requests"] = max(load.most_at_once for load in loads)
    metrics |= {name: Metric(value=count) for name, count in counts.items()}
    metrics["generator_cpu_s"] = summarise([load.generator.cpu_s for load in loads])
    metrics["generator_lag_p99_s"] = summarise([load.generator.lag_p99_s for load in loads])
    for name in ("peak_memory_bytes", "peak_gpu_memory_bytes"):
        if peaks := [peak for trial in trials if (peak := getattr(trial.usage, name))]:
            metrics[name] = summarise(peaks)
    if qualities := [trial.grades[-1].quality for trial in graded if trial.grades]:
        metrics[quality_metric] = Metric(value=qualities[0])
    return metrics


def notes_of(trials: list[Trial]) -> list[str]:
    if any(service.headline.estimated for service in services_of(trials)):
        return ["gave no token counts, so TPOT and tokens a second are estimates from its chunks or its text"]
    return []


def is_client_bound(service: Service) -> bool:
    return _generator_load(service.headline) > BUSY_GENERATOR


def cautions_of(trials: list[Trial]) -> list[str]:
    services = services_of(trials)
    loads = [service.headline for service in services]
    requests, ok = sum(load.requests for load in loads), sum(load.ok for load in loads)
    cautions = []
    if errors := _errors(loads):
        said = {kind: text for load in loads for kind, text in load.messages.items()}
        kinds = "; ".join(f"{count:,} {kind} ({said.get(kind)})" for kind, count in errors.most_common())
        cautions.append(f"{requests - ok:,} of {requests:,} requests failed, and none was retried: {kinds}.")
        if unknown := [f"p{share}" for share in PERCENTILES if requests - ok > requests * (100 - share) / 100]:
            cautions.append(f"failed requests rank as the slowest, so its {' and '.join(unknown)} are lower bounds.")
    elif trouble := next(filter(None, (service.trouble for service in services)), None):
        cautions.append(f"its first request, before the load, failed: {trouble}.")
    if any(load.was_stopped for load in loads):
        cautions.append("the load was ended early, as the server could no longer be reached.")
    if short := sum(load.short_outputs for load in loads):
        cautions.append(
            f"{short:,} of {ok:,} replies stopped before the length that was asked for. "
            "If it can be made to go on, say how under `lengths`."
        )
    if cut := sum(load.short_prompts for load in loads):
        cautions.append(f"it counted fewer tokens than were sent in {count_of(cut, 'prompt')}. Does it truncate them?")
    if trials[0].work.get("stream") and (silent := sum(load.without_first_token for load in loads)):
        cautions.append(f"{silent:,} of {ok:,} replies were empty or came whole, and have no TTFT.")
    found = (_cache(loads, trials[0]), *map(_generator, loads), *map(_backlog, loads))
    return cautions + list(filter(None, found))[:2] + _search(services)


def _errors(loads: list[Load]) -> Counter[str]:
    return sum((Counter(load.errors) for load in loads), Counter[str]())


def _generator_load(load: Load) -> float:
    return load.generator.cpu_s / load.seconds / load.generator.processes


def _generator(load: Load) -> str | None:
    generator, advice = load.generator, "Give it more cores, or run it on another machine."
    if (share := _generator_load(load)) > BUSY_GENERATOR:
        return (
            f"the load generator was the bottleneck: it used {min(share, 1):.0%} of "
            f"{count_of(generator.processes, 'core')}, so the server may be faster than this. {advice}"
        )
    wait_s = load.figures.get("ttft_p50_s") or load.figures.get("latency_p50_s", 0)
    if generator.lag_p99_s > max(LEAST_LAG_S, LAG_SHARE * wait_s):
        lag = format_seconds(generator.lag_p99_s)
        return f"the load generator was a bottleneck: it ran {lag} late at p99, which the latencies include. {advice}"
    return None


def _backlog(load: Load) -> str | None:
    """Requests that come late in an overloaded open loop wait far longer than early ones."""
    waits = [sample.latency_s for sample in load.samples if sample.latency_s]
    if not load.rate or len(waits) < 12:
        return None
    early, late = (sorted(part)[len(part) // 2] for part in (waits[: len(waits) // 4], waits[-(len(waits) // 4) :]))
    if late < 2 * early or load.figures["requests_per_s"] > 0.8 * load.rate:
        return None
    return (
        f"it fell behind the {load.rate:.3g} requests a second offered, so a longer load would show higher latencies."
    )


def _cache(loads: list[Load], trial: Trial) -> str | None:
    for load in loads:
        if load.prompt_tokens and (share := load.figures.get("cached_fraction")):
            expected = ((trial.work.get("prefix_tokens") or 0) + TEMPLATE_TOKENS) * load.ok / load.prompt_tokens
            if share > expected + CACHED_SHARE and trial.work.get("prompts") == "synthetic":
                return f"it found {share:.0%} of the prompt tokens in its cache. Do two contenders share one server?"
    return None


def _search(services: list[Service]) -> list[str]:
    if not (search := services[0].search):
        return []
    if missed := sum(service.capacity is None for service in services):
        when = "" if missed == len(services) else f" in {missed} of {len(services)} rounds"
        return [
            f"it kept the limits at no rate{when}, so it has no capacity, and latencies are of one request at a time."
        ]
    fewest = min(service.headline.requests for service in services)
    if fewest * (100 - search.percentile) < 100 and search.percentile < 100:
        return [f"its p{search.percentile:g} rests on {fewest} requests, so the slowest decides. Raise `requests`."]
    return []
