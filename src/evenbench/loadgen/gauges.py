"""What a server says of its own queue and cache, at `/metrics`, while it is loaded."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from evenbench.loadgen.target import Target
from evenbench.loadgen.untimed import get

#: By our names: those of vLLM, SGLang, llama.cpp and TGI. Where a server has two, the first counts.
GAUGES = {
    "server_waiting": (
        *("vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred", "tgi_queue_size"),
    ),
    "server_running": (
        *("vllm:num_requests_running", "sglang:num_running_reqs"),
        *("llamacpp:requests_processing", "tgi_batch_current_size"),
    ),
    "server_cache": (
        *("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        *("sglang:token_usage", "llamacpp:kv_cache_usage_ratio"),
    ),
}
#: A line of Prometheus's text format: a name, perhaps labels, and a value.
SAMPLE = re.compile(r"^([\w:]+)(\{.*\})?[ \t]+(\d{1,12}(?:\.\d*)?(?:[eE][+-]?\d{1,2})?)(?!\S)", re.M)
#: SGLang's ranks of one replica repeat its figures.
OTHER_RANK = re.compile(r'\b(tp|pp)_rank="[1-9]')
#: Seldom, since the server spends time on each answer.
EVERY_S = 1.0
TIMEOUT_S = 2.0
Reading = dict[str, float]


def read_gauges(target: Target) -> Reading:
    root = re.sub(r"/v\d\w*$", "", target.address.base)
    status, body = get(target, f"{root}/metrics", TIMEOUT_S)
    return gauges_in(body.decode(errors="replace")) if status == 200 else {}


def gauges_in(text: str) -> Reading:
    """Sum the requests of a server's replicas, and take the fullest cache."""
    values = defaultdict(list)
    for name, labels, value in SAMPLE.findall(text):
        if not OTHER_RANK.search(labels):
            values[name.replace(":", "_")].append(float(value))  # Some exporters write `_` for `:`.
    reading = {}
    for ours, names in GAUGES.items():
        if found := next(filter(None, (values[name.replace(":", "_")] for name in names)), None):
            reading[ours] = max(found) if ours == "server_cache" else sum(found)
    return reading


@contextmanager
def watching(target: Target, readings: list[Reading]) -> Iterator[threading.Event]:
    """Add a reading each second, from when the event that is yielded is set until the block ends."""
    begun, ended = threading.Event(), threading.Event()

    def watch() -> None:
        begun.wait()
        wait_s = EVERY_S / 2
        while not ended.wait(wait_s):
            reading = read_gauges(target)
            if not ended.is_set():
                readings.append(reading)
            wait_s = EVERY_S

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield begun
    finally:
        ended.set()
        begun.set()
        thread.join(TIMEOUT_S)


def gauge_figures(readings: list[Reading]) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name in GAUGES:
        if values := [reading[name] for reading in readings if name in reading]:
            unit = "fraction" if name == "server_cache" else "requests"
            figures |= {f"{name}_mean_{unit}": fmean(values), f"{name}_peak_{unit}": max(values)}
    return figures
