"""The JSON reports of GuideLLM and AIPerf. Their ITL is evenbench's TPOT, so figures are matched by formula."""

from __future__ import annotations

from typing import Any

from evenbench.logparse.serving_results import UNLIMITED, ServingResult, is_result, read_result, result_of

#: A file that holds one of these keys is read as a report.
REPORT_KEYS = (b'"output_throughput"', b'"request_throughput"', b'"guidellm_version"', b'"time_to_first_token_ms"')
PERCENTILES = ("p90", "p95", "p99")
#: Our names for theirs, and the seconds in their unit.
GUIDELLM_LATENCIES = {
    "time_to_first_token_ms": ("ttft", 1e-3),
    "inter_token_latency_ms": ("tpot", 1e-3),
    "request_latency": ("latency", 1),
}
GUIDELLM_RATES = {
    "requests_per_second": "requests_per_s",
    "tokens_per_second": "tokens_per_s",
    "request_goodput": "good_requests_per_s",
}
AIPERF_LATENCIES = {
    "time_to_first_token": "ttft",
    "inter_token_latency": "tpot",
    "inter_chunk_latency": "itl",
    "request_latency": "latency",
}
AIPERF_TOTALS = {
    "request_throughput": "requests_per_s",
    "total_token_throughput": "tokens_per_s",
    "goodput": "good_requests_per_s",
    "request_count": "requests_ok",
    "error_request_count": "requests_failed",
}
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "sec": 1, "s": 1}


def results_in(document: Any) -> list[ServingResult] | None:
    """Return a result for each load of a load generator's report, or None for any other document."""
    if is_result(document):
        return [read_result(document)]
    if "benchmarks" in document:
        return list(map(_guidellm, document["benchmarks"]))
    if "timeslices" in document:  # AIPerf writes this beside its report.
        return []
    if isinstance(document.get("request_throughput"), dict):
        return [_aiperf(document)]
    return None


def _guidellm(benchmark: dict[str, Any]) -> ServingResult:
    metrics = benchmark["metrics"]
    figures = {"output_tokens_per_s": metrics["output_tokens_per_second"]["successful"]["mean"]}
    figures |= {ours: _at(metrics, theirs, "successful", "mean") for theirs, ours in GUIDELLM_RATES.items()}
    figures["requests_ok"] = _at(metrics, "request_totals", "successful")
    figures["requests_failed"] = _at(metrics, "request_totals", "errored")
    for theirs, (ours, unit_s) in GUIDELLM_LATENCIES.items():
        summary = _at(metrics, theirs, "successful")
        statistics = {"mean": _at(summary, "mean"), "p50": _at(summary, "median")}
        statistics |= {name: _at(summary, "percentiles", name) for name in PERCENTILES}
        # It writes 0 for what it did not measure, such as the TTFT of replies that were not streamed.
        figures |= {f"{ours}_{name}_s": value * unit_s for name, value in statistics.items() if value}
    strategy = _at(benchmark, "config", "strategy") or _at(benchmark, "args", "strategy")
    is_closed = _at(strategy, "type_") in ("synchronous", "concurrent", "throughput")
    params = {
        "model": _at(benchmark, "config", "backend", "model"),
        "rate": UNLIMITED if is_closed else _at(strategy, "rate"),
        "concurrency": 1 if _at(strategy, "type_") == "synchronous" else _at(strategy, "streams"),
        "requests": figures["requests_ok"],
        "input_tokens": _at(metrics, "prompt_token_count", "successful", "total_sum"),
        "output_tokens": _at(metrics, "output_token_count", "successful", "total_sum"),
    }
    return result_of("guidellm", params, figures)


def _aiperf(report: dict[str, Any]) -> ServingResult:
    figures = {"output_tokens_per_s": report["output_token_throughput"]["avg"]}
    figures |= {ours: _at(report, theirs, "avg") for theirs, ours in AIPERF_TOTALS.items()}
    for theirs, ours in AIPERF_LATENCIES.items():
        summary = report.get(theirs)
        statistics = {"mean": _at(summary, "avg")} | {name: _at(summary, name) for name in ("p50", *PERCENTILES)}
        for name, value in statistics.items():
            figures[f"{ours}_{name}_s"] = value * SECONDS_IN[summary["unit"]] if summary and value else None
    config = report.get("input_config")
    # The last phase is the measured one. Earlier versions have one load, under other names.
    load = _at(config, "phases", -1) or _at(config, "loadgen")
    params = {
        "model": _at(config, "models", "items", 0, "name") or _at(config, "endpoint", "model_names", 0),
        "rate": _at(load, "rate") or _at(load, "request_rate") or (_at(load, "concurrency") and UNLIMITED),
        "concurrency": _at(load, "concurrency"),
        "requests": figures["requests_ok"],
        "input_tokens": _at(report, "total_isl", "avg"),
        "output_tokens": _at(report, "total_osl", "avg"),
    }
    return result_of("aiperf", params, figures)


def _at(document: Any, *path: str | int) -> Any:
    """Return the value at a path, or None if this version or this run has none."""
    try:
        for step in path:
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document
