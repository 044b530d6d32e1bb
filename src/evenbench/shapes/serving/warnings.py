"""Signs in a server's trials that its figures should not be taken at face value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from statistics import median_high

from evenbench.records.loads import PERCENTILES, SYNTHETIC, Load, Service, allowed_misses
from evenbench.records.metrics import LATENCIES
from evenbench.records.trials import Trial
from evenbench.shapes.serving.metrics import errors_of, services_of
from evenbench.util.units import count_of, format_seconds

#: Of each of its processes' cores.
BUSY_GENERATOR = 0.9
#: A lag matters above this, and above this share of the median wait for a first token.
LEAST_LAG_S = 0.01
LAG_SHARE = 0.1
#: Of the prompt tokens, beyond the shared prefix and a chat template's opening.
CACHED_SHARE = 0.2
TEMPLATE_TOKENS = 48
LIMIT_IGNORED = "If it ignores `max_tokens`, give its own field for that in `extra`."
WHY_NO_TPOT = {
    "held_back": "came whole or in a few bursts, so that TTFT includes that wait. Turn off any gateway's buffering",
    "unstreamed": "streamed too few of their tokens, as when reasoning is hidden. Have it streamed, or turn it off",
    "uncounted": "had too few chunks, or chunks whose tokens can't be counted. Ask for longer replies, with usage",
}


def is_client_bound(service: Service) -> bool:
    return _generator_load(service.headline) > BUSY_GENERATOR


def server_warnings(trials: list[Trial]) -> list[str]:
    services = services_of(trials)
    loads = [service.headline for service in services]
    of_some_round = [next(filter(None, map(sign, loads)), None) for sign in (_slow_generator, _backlog)]
    about_the_load = [_cache_hits(loads, trials[0]), *of_some_round]
    missed = missed_limit(trials)
    return [
        *_failures(services, loads),
        *_incomplete_replies(loads, trials[0]),
        *_unknown_pace(loads),
        *list(filter(None, about_the_load))[:2],
        *_weak_search(services),
        *([f"it {missed}."] if missed else []),
    ]


def missed_limit(trials: list[Trial]) -> str | None:
    """Complete "it ...", if more of its requests missed a limit than its percentile allows. A search has its own."""
    services = services_of(trials)
    requests = sum(service.headline.requests for service in services)
    percentile = trials[0].work.get("percentile", 99)
    for name, limit_s in services[0].limits.items():
        misses = sum(service.headline.misses.get(name, 0) for service in services)
        if misses > allowed_misses(requests, percentile) and not services[0].search:
            limit = f"p{percentile:g} {LATENCIES[name]} ≤ {format_seconds(limit_s)}"
            return f"does not keep {limit}: {misses:,} of {requests:,} requests missed it"
    return None


def _failures(services: list[Service], loads: list[Load]) -> Iterator[str]:
    requests = sum(load.requests for load in loads)
    failed = sum(load.failed for load in loads)
    if errors := errors_of(loads):
        messages = {kind: text for load in loads for kind, text in load.messages.items()}
        kinds = "; ".join(f"{count:,} {kind} ({messages.get(kind)})" for kind, count in errors.most_common())
        yield f"{failed:,} of {requests:,} requests failed, and none was retried: {kinds}."
        if unknown := [f"p{share}" for share in PERCENTILES if failed > requests * (100 - share) / 100]:
            yield f"failed requests rank as the slowest, so its {' and '.join(unknown)} are lower bounds."
    elif trouble := next((service.trouble for service in services if service.trouble), None):
        yield f"its first request, before the load, failed: {trouble}."
    if any(load.was_stopped for load in loads):
        yield "the load was ended early, as the server could no longer be reached."


def _incomplete_replies(loads: list[Load], trial: Trial) -> Iterator[str]:
    ok = sum(load.ok for load in loads)
    if short := sum(load.short_outputs for load in loads):
        yield (
            f"{short:,} of {ok:,} replies stopped before the length that was asked for. "
            "If it can be made to go on, say how under `lengths`."
        )
    if long := sum(load.long_outputs for load in loads):
        made = sum(load.output_tokens for load in loads) / ok
        asked = sum(load.asked_tokens for load in loads) / ok
        yield (
            f"{long:,} of {ok:,} replies ran past the length that was asked for, so its figures are of other work: "
            f"{made:,.0f} tokens on average, for {asked:,.0f}. {LIMIT_IGNORED}"
        )
    if cut := sum(load.short_prompts for load in loads):
        yield f"it counted fewer tokens than were sent in {count_of(cut, 'prompt')}. Does it truncate them?"
    silent = sum(load.without_first_token for load in loads)
    if silent and trial.work.get("stream"):
        yield f"{silent:,} of {ok:,} replies were empty or came whole, and have no TTFT."


def _unknown_pace(loads: list[Load]) -> Iterator[str]:
    ok = sum(load.ok for load in loads)
    doubts = sum((Counter(load.without_tpot) for load in loads), Counter[str]())
    missed = ", and so miss its limit" if "tpot" in loads[0].misses else ""
    for doubt, count in doubts.most_common():
        yield f"{count:,} of {ok:,} replies have no TPOT{missed}: they {WHY_NO_TPOT[doubt]}."


def _generator_load(load: Load) -> float:
    return load.generator.cpu_s / load.seconds / load.generator.processes


def _slow_generator(load: Load) -> str | None:
    generator = load.generator
    advice = "Give it more cores, or run it on another machine."
    share = _generator_load(load)
    if share > BUSY_GENERATOR:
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
    """Warn of an overloaded open loop, in which late requests wait far longer than early ones."""
    waits = [sample.latency_s for sample in load.samples if sample.latency_s]
    if not load.rate or len(waits) < 12 or load.by_turn:  # Later turns are slower anyway.
        return None
    quarter = len(waits) // 4
    has_grown = median_high(waits[-quarter:]) >= 2 * median_high(waits[:quarter])
    if not has_grown or load.figures["requests_per_s"] > 0.8 * load.rate:
        return None
    return (
        f"it fell behind the {load.rate:.3g} requests a second offered, so a longer load would show higher latencies."
    )


def _cache_hits(loads: list[Load], trial: Trial) -> str | None:
    if trial.work.get("prompts") != SYNTHETIC or loads[0].by_turn:
        return None
    for load in loads:
        share = load.figures.get("cached_fraction")
        if share and load.prompt_tokens:
            shared = sum(trial.work.get(key) or 0 for key in ("prefix_tokens", "system_tokens"))
            expected = (shared + TEMPLATE_TOKENS) * load.ok / load.prompt_tokens
            if share > expected + CACHED_SHARE:
                return f"it found {share:.0%} of the prompt tokens in its cache. Do two contenders share one server?"
    return None


def _weak_search(services: list[Service]) -> Iterator[str]:
    if not (search := services[0].search):
        return
    fewest = min(service.headline.requests for service in services)
    if missed := sum(service.capacity is None for service in services):
        when = "" if missed == len(services) else f" in {missed} of {len(services)} rounds"
        yield f"it kept the limits at no rate{when}, so it has no capacity, and latencies are of one request at a time."
    elif fewest * (100 - search.percentile) < 100 and search.percentile < 100:
        yield f"its p{search.percentile:g} rests on {fewest} requests, so the slowest decides. Raise `requests`."
