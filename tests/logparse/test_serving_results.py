"""Result files of other load generators, with made-up figures."""

import json
import math
from pathlib import Path

import pytest
from support import values_of

import evenbench
from evenbench.errors import InputError

#: 40 requests in 20 s, with 100 tokens in and 50 out each.
COMMON = {
    "duration": 20.0,
    "completed": 40,
    "total_input_tokens": 4000,
    "total_output_tokens": 2000,
    "request_throughput": 2.0,
    "output_throughput": 100.0,
    "mean_ttft_ms": 300.0,
    "median_ttft_ms": 250.0,
    "p99_ttft_ms": 900.0,
    "median_tpot_ms": 21.0,
    "median_itl_ms": 20.0,
}
FIGURES = {
    "requests_ok": 40,
    "requests_per_s": 2,
    "output_tokens_per_s": 100,
    "tokens_per_s": 300,
    "ttft_mean_s": 0.3,
    "ttft_p50_s": 0.25,
    "ttft_p99_s": 0.9,
    "tpot_p50_s": 0.021,
    "itl_p50_s": 0.02,
}
VLLM = COMMON | {
    "backend": "vllm",
    "model_id": "acme/small",
    "num_prompts": 42,
    "request_rate": 2.5,
    "max_concurrency": None,
    "request_goodput:": 1.5,
    "median_e2el_ms": 1250.0,
}
SGLANG = COMMON | {
    "backend": "sglang",
    "dataset_name": "random",
    "request_rate": 4,
    "max_concurrency": 8,
    "total_output_tokens_retokenized": 1990,
    "median_e2e_latency_ms": 1500.0,
}


def results_of(text):
    Path("results.json").write_text(text)
    return evenbench.analyze("results.json").results


def assert_has(found, expected):
    assert {name: found.get(name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("text", [json.dumps(VLLM), json.dumps([VLLM], indent=2)], ids=["one line", "an array"])
def test_vllms_result(text):
    (row,) = results_of(text)
    assert_has(values_of(row), FIGURES | {"requests_failed": 2, "good_requests_per_s": 1.5, "latency_p50_s": 1.25})
    assert_has(row["params"], {"rate": 2.5, "model": "acme/small", "concurrency": None})


def test_sglang_appends_a_line_for_each_rate():
    faster = SGLANG | {"request_rate": math.inf, "duration": 10.0, "output_throughput": 200.0}
    limited, unlimited = results_of(f"{json.dumps(SGLANG)}\n{json.dumps(faster)}\n")
    assert_has(values_of(limited), FIGURES | {"requests_failed": None, "latency_p50_s": 1.5})
    assert_has(limited["params"], {"rate": 4, "concurrency": 8, "prompts": "random"})
    assert_has(values_of(unlimited), {"requests_per_s": 4, "output_tokens_per_s": 200, "tokens_per_s": 600})
    assert unlimited["params"]["rate"] == "unlimited"


def test_vllm_writes_an_unlimited_rate_as_text():
    (row,) = results_of(json.dumps(VLLM | {"request_rate": "inf"}))
    assert row["params"]["rate"] == "unlimited"


def guidellm_benchmark(strategy, ttft_ms=40.0):
    def spread(median):
        return {"successful": {"mean": 1.5 * median, "median": median, "percentiles": {"p99": 3 * median}}}

    metrics = {
        "request_totals": {"successful": 40, "errored": 2, "incomplete": 1},
        "requests_per_second": spread(2),
        "output_tokens_per_second": spread(100),
        "time_to_first_token_ms": spread(ttft_ms),
        "time_per_output_token_ms": spread(25),
        "inter_token_latency_ms": spread(20),
        "request_latency": spread(1.25),
    }
    return {"config": {"strategy": strategy, "backend": {"model": "acme/small"}}, "metrics": metrics}


def test_guidellms_sweep_has_a_row_for_each_load_and_its_itl_is_our_tpot():
    loads = [guidellm_benchmark({"type_": "synchronous"}), guidellm_benchmark({"type_": "poisson", "rate": 3}, 0)]
    alone, unstreamed = results_of(json.dumps({"metadata": {"guidellm_version": "0.8.1"}, "benchmarks": loads}))
    assert_has(values_of(alone), {"ttft_p50_s": 0.04, "ttft_p99_s": 0.12, "tpot_p50_s": 0.02, "latency_p50_s": 1.25})
    assert_has(values_of(alone), {"output_tokens_per_s": 150, "requests_per_s": 3, "requests_failed": 2})
    assert_has(alone["params"], {"concurrency": 1, "model": "acme/small"})
    assert (unstreamed["params"]["rate"], values_of(unstreamed).get("ttft_p50_s")) == (3, None)


AIPERF = {
    "request_throughput": {"unit": "requests/sec", "avg": 2.0},
    "output_token_throughput": {"unit": "tokens/sec", "avg": 100.0},
    "request_count": {"unit": "requests", "avg": 40.0},
    "time_to_first_token": {"unit": "ms", "avg": 300.0, "p50": 250.0, "p99": 900.0},
    "inter_token_latency": {"unit": "ms", "avg": 22.0, "p50": 21.0},
    "inter_chunk_latency": {"unit": "ms", "avg": 22.0, "p50": 20.0},
    "total_token_throughput": {"unit": "tokens/sec", "avg": 300.0},
    "goodput": None,
}


@pytest.mark.parametrize(
    "config",
    [
        {"models": {"items": [{"name": "small"}]}, "phases": [{"concurrency": 1}, {"concurrency": 8}]},
        {"endpoint": {"model_names": ["small"]}, "loadgen": {"concurrency": 8, "request_rate": None}},
    ],
)
def test_aiperfs_report(config):
    (row,) = results_of(json.dumps(AIPERF | {"input_config": config}, indent=2))
    assert_has(values_of(row), FIGURES | {"good_requests_per_s": None})
    assert_has(row["params"], {"model": "small", "concurrency": 8, "rate": "unlimited"})


def test_a_report_without_its_throughput_is_refused():
    with pytest.raises(InputError, match="lacks a figure"):
        results_of(json.dumps({"metadata": {"guidellm_version": "0.8.1"}, "benchmarks": [{"metrics": {}}]}))
