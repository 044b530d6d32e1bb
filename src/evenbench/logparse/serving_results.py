"""The result files of vLLM's and SGLang's own load generators."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

LATENCIES = {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2el": "latency", "e2e_latency": "latency"}
STATISTICS = {"mean": "mean", "median": "p50", "p90": "p90", "p95": "p95", "p99": "p99"}
SETTINGS = {"request_rate": "rate", "max_concurrency": "concurrency", "dataset_name": "prompts", "model_id": "model"}
SETTINGS |= {"completed": "requests", "total_input_tokens": "input_tokens", "total_output_tokens": "output_tokens"}
#: The rate of a load that sends as fast as replies come.
UNLIMITED = "unlimited"


@dataclass(frozen=True)
class ServingResult:
    tool: str
    params: dict[str, Any]
    figures: dict[str, float]


def is_result(document: object) -> bool:
    return isinstance(document, dict) and {"output_throughput", "completed", "duration"} <= document.keys()


def read_result(document: dict[str, Any]) -> ServingResult:
    tool = "sglang" if "total_output_tokens_retokenized" in document else "vllm"
    done = document["completed"]
    seconds = document["duration"]
    figures = {
        "requests_ok": done,
        "requests_per_s": done / seconds,
        "output_tokens_per_s": document["output_throughput"],
    }
    figures["tokens_per_s"] = (document["total_input_tokens"] + document["total_output_tokens"]) / seconds
    figures["good_requests_per_s"] = document.get("request_goodput") or document.get("request_goodput:")
    figures["requests_failed"] = document["num_prompts"] - done if "num_prompts" in document else None
    for theirs, ours in LATENCIES.items():
        for their_statistic, statistic in STATISTICS.items():
            milliseconds = document.get(f"{their_statistic}_{theirs}_ms")
            if milliseconds is not None:
                figures[f"{ours}_{statistic}_s"] = milliseconds / 1000
    settings = {ours: document.get(theirs) for theirs, ours in SETTINGS.items()}
    rate = float(document["request_rate"]) if _is_plain(settings["rate"]) else math.inf
    return result_of(tool, settings | {"rate": rate if math.isfinite(rate) else UNLIMITED}, figures)


def result_of(tool: str, settings: dict[str, Any], figures: dict[str, Any]) -> ServingResult:
    """Keep the settings and the figures that the file states."""
    params = {name: value for name, value in settings.items() if _is_plain(value)}
    known = {name: float(value) for name, value in figures.items() if value is not None and 0 <= value < math.inf}
    return ServingResult(tool, params, known)


def _is_plain(value: object) -> bool:
    if isinstance(value, str):
        return value.isprintable()
    return isinstance(value, int | float) and math.isfinite(value)
