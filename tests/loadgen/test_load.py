"""`evenbench load` against servers whose delays and faults are known. A sleep is only ever asserted as a floor."""

import json
import resource
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import trials_of, values_of, wait_until

import evenbench
from evenbench.errors import InputError
from evenbench.loadgen import worker_pool
from evenbench.loadgen.arrivals import at_rate
from evenbench.shapes.serving.warnings import server_warnings

SMALL = {"input_tokens": 8, "output_tokens": 6, "requests": 8, "warmup": 0}


def load(mock, **settings):
    (row,) = evenbench.load(mock.url, "mock", **SMALL | settings).results
    return row, values_of(row)


def test_the_command_loads_a_server_and_leaves_a_run(cli, server, monkeypatch):
    monkeypatch.setenv("EVENBENCH_API_KEY", key := "open-sesame-123")
    mock = server(ttft_s=0.05, gap_s=0.01, key=key)
    flags = ["--concurrency", 3, "--requests", 9, "--input-tokens", 20, "--output-tokens", 5, "--price", 3.6]
    (row,) = cli.json("load", mock.url, "--model", "mock", *flags, "--ttft-limit", "10ms", "--out", "run")["results"]
    values = values_of(row)
    assert (values["requests_ok"], values["most_concurrent_requests"], values["good_requests_per_s"]) == (9, 3, 0)
    assert len(mock.bodies) == 1 + 3 + 9, "the first meeting and the warm-up are sent, and left out"
    assert values["ttft_p50_s"] >= 0.05
    assert values["latency_mean_s"] == pytest.approx(values["ttft_mean_s"] + 4 * values["tpot_mean_s"], rel=0.2)
    assert values["tokens_per_s"] == pytest.approx(25 * values["requests_per_s"])
    assert values["cost_per_million_output_tokens_usd"] == pytest.approx(1000 / values["output_tokens_per_s"])
    assert not any(key in path.read_text() for path in Path("run").rglob("*") if path.is_file())
    assert "TTFT" in cli("report", "run").stdout


@pytest.mark.parametrize("endpoint", ["chat", "completions"])
@pytest.mark.parametrize("stream", [True, False])
def test_both_endpoints_streamed_or_not(server, endpoint, stream):
    mock = server()
    _, values = load(mock, endpoint=endpoint, stream=stream)
    assert values["output_tokens_per_s"] == pytest.approx(6 * values["requests_per_s"])
    assert ("ttft_p50_s" in values, "prompt" in mock.bodies[-1]) == (stream, endpoint == "completions")


def test_an_open_loop_keeps_sending_and_counts_the_queue(server):
    row, values = load(server(slots=1, ttft_s=0.05), rate=200, arrivals="constant", requests=20)
    assert values["most_concurrent_requests"] > 10
    assert values["latency_p99_s"] >= 19 * 0.05 - 0.1
    assert "fell behind" in str(row["warnings"])


def test_a_late_generator_counts_from_the_schedule_and_says_so(server, cli):
    mock = server()
    flags = ["--rate", 20, "--requests", 20, "--arrivals", "constant", "--warmup", 0, "--output-tokens", 2, "--json"]
    process = cli.start("load", mock.url, "--model", "mock", *flags)
    wait_until(lambda: len(mock.bodies) > 2)
    (worker,) = psutil.Process(process.pid).children()
    worker.suspend()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    worker.resume()
    (row,) = json.loads(process.communicate()[0])["results"]
    assert values_of(row)["ttft_p99_s"] > 0.8
    assert "load generator was a bottleneck" in str(row["warnings"])


def test_a_trace_gives_times_and_lengths(server):
    Path("trace.csv").write_text("timestamp,input_tokens,output_tokens\n100.4,30,4\n100,10,2\n100.2,20,3\n")
    mock = server()
    run = evenbench.load(mock.url, "mock", trace="trace.csv", warmup=0)
    asked = sorted((len(body["messages"][0]["content"].split()), body["max_tokens"]) for body in mock.bodies[1:])
    assert asked == [(10, 2), (20, 3), (30, 4)]
    assert [one["at_s"] for one in trials_of(run.path)[0]["service"]["loads"][0]["samples"]] == [0, 0.2, 0.4]


def test_a_duration_bounds_a_load(server):
    run = evenbench.load(server(ttft_s=0.02).url, "mock", duration="300ms", output_tokens=2)
    (measured,) = trials_of(run.path)[0]["service"]["loads"]
    assert measured["seconds"] >= 0.29
    assert max(sample["at_s"] for sample in measured["samples"]) < 0.35


def test_prompts_share_their_prefix_and_never_come_twice(server):
    mock = server()
    for _ in range(2):
        load(mock, input_tokens=40, prefix_tokens=30, rounds=2, warmup=2)
    assert len(set(mock.prompts)) == len(mock.prompts) == 4 * 11
    assert len({tuple(prompt.split()[:30]) for prompt in mock.prompts[-8:]}) == 1
    assert len({tuple(prompt.split()[:30]) for prompt in mock.prompts}) == 4 * 3


def test_several_tokens_in_a_chunk_part_tpot_from_itl(server):
    row, values = load(server(tokens_per_chunk=4, gap_s=0.03), output_tokens=12, concurrency=1, requests=3)
    assert values["output_tokens_per_s"] == pytest.approx(12 * values["requests_per_s"])
    assert values["latency_mean_s"] == pytest.approx(values["ttft_mean_s"] + 8 * values["tpot_mean_s"], rel=0.1)
    assert values["itl_p50_s"] > 2 * values["tpot_p50_s"]
    assert row["metrics"]["tpot_p50_s"]["source"] == "measured"


def test_a_stream_that_is_held_back_has_no_tpot_and_is_never_good(server):
    row, values = load(server(tokens_per_chunk=6), tpot_limit="1s")
    assert (values["requests_ok"], values["good_requests_per_s"], values.get("tpot_p50_s")) == (8, 0, None)
    assert "8 of 8 replies have no TPOT, and so miss its limit: they came whole" in str(row["warnings"])


def test_a_single_token_has_no_tpot_to_miss(server):
    row, values = load(server(), output_tokens=1, tpot_limit="1ms")
    assert values["good_requests_per_s"] == values["requests_per_s"]
    assert "TPOT" not in str(row["warnings"])


def test_a_reply_ends_at_its_finish_reason(server):
    _, values = load(server(finish_s=0.2), latency_limit="150ms")
    assert (values["latency_p50_s"] >= 0.2, values["good_requests_per_s"]) == (True, 0)


@pytest.mark.parametrize("usage", [True, False])
def test_replies_that_run_past_their_length_are_named_as_other_work(server, usage):
    row, _ = load(server(knows=lambda prompt: "x" * 18, usage=usage))
    assert "8 of 8 replies ran past the length" in str(row["warnings"])
    assert "18 tokens on average, for 6" in str(row["warnings"])


def test_without_usage_tokens_are_labelled_as_estimates(server):
    row, _ = load(server(usage=False, tokens_per_chunk=2, gap_s=0.02))
    sources = {name: row["metrics"][name]["source"] for name in ("output_tokens_per_s", "tpot_p50_s", "ttft_p50_s")}
    assert sources == {"output_tokens_per_s": "derived", "tpot_p50_s": "derived", "ttft_p50_s": "measured"}
    assert "estimates" in row["notes"][0]
    assert "stopped before" not in str(row["warnings"])


def test_a_stream_in_small_pieces_with_crlf_and_no_done(server):
    chunks = [{"delta": {"reasoning": "Hm"}}, {"delta": {"content": "🌍"}, "finish_reason": "length"}]
    events = [{"choices": [chunk]} for chunk in chunks] + [{"usage": {"completion_tokens": 6}}]
    raw = "".join(f": hi\r\ndata: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in events)
    _, values = load(server(raw=raw.encode()))
    assert (values["requests_ok"], values["requests_failed"]) == (8, 0)
    assert values["first_answer_p50_s"] >= values["ttft_p50_s"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (429, "http_429"),
        (500, "http_5xx"),
        ("error", "stream_error"),
        *((one, one) for one in ("cut", "stall", "endless")),
    ],
)
def test_failed_requests_count_once_and_improve_nothing(server, fault, kind):
    mock = server(fault=fault, ttft_s=0.02, gap_s=0.01)
    row, values = load(mock, timeout="1s", latency_limit="1m")
    assert (values["requests_ok"], values["requests_failed"], values[f"errors_{kind}"]) == (6, 2, 2)
    assert len(mock.bodies) == 9
    assert values["latency_mean_s"] >= 0.07
    assert values["output_tokens_per_s"] == pytest.approx(6 * values["good_requests_per_s"])
    assert "lower bounds" in str(row["warnings"])


@pytest.mark.parametrize("delay_s", [0, 0.3])
def test_a_server_that_closes_each_connection_unannounced_loses_no_request(server, delay_s):
    mock = server(closes_after_s=delay_s)
    _, values = load(mock)
    assert (values["requests_ok"], values["requests_failed"], len(mock.bodies)) == (8, 0, 9)


def test_a_server_that_fails_every_request_is_a_failed_row(server):
    row, _ = load(server(fault=500, when=lambda number: True))
    assert (row["status"], row["metrics"]) == ("failed", {})
    assert "Try later" in row["reason"]


def test_what_can_never_work_stops_at_once_with_the_cause(cli, server, monkeypatch):
    mock = server(key="right")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert "refused" in cli("load", f"127.0.0.1:{unused.getsockname()[1]}", "--model", "mock", status=1).stdout
    assert "Put its key in EVENBENCH_API_KEY" in load(mock)[0]["reason"]
    monkeypatch.setenv("EVENBENCH_API_KEY", "wrong-key-123")
    reason = load(mock)[0]["reason"]
    assert "Check the key in EVENBENCH_API_KEY" in reason
    assert "wrong-key-123" not in reason
    assert "Did you mean 'mock'?" in evenbench.load(server().url, "mokc").results[0]["reason"]
    assert not mock.bodies


def test_it_finds_the_wording_that_a_server_takes(server):
    mock = server(refuses=("ignore_eos", "stream_options"))
    assert load(mock)[1]["requests_ok"] == 8
    assert json.loads(mock.bodies[-1]["generation_config"]) == {"min_new_tokens": 6}
    mock = server(refuses=("max_tokens",))
    assert load(mock)[1]["requests_ok"] == 8


def test_tls_is_verified(server, monkeypatch):
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    new = ["-newkey", "ed25519", "-nodes", "-keyout", "key", "-out", "certificate"]
    subprocess.run(["openssl", "req", "-x509", *new, *subject], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate", "key")
    mock = server(tls=context)
    assert "SSL_CERT_FILE" in load(mock)[0]["reason"]
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("certificate").absolute()))
    assert load(mock)[1]["requests_ok"] == 8


@pytest.mark.parametrize("kind", [{"concurrency": 5}, {"rate": 200}])
def test_processes_share_a_load_without_gaps_or_repeats(server, kind):
    mock = server(ttft_s=0.01)
    _, values = load(mock, processes=3, requests=60, **kind)
    assert values["requests_ok"] == len(set(mock.prompts[1:])) == len(mock.prompts[1:]) == 60
    assert values["most_concurrent_requests"] <= kind.get("concurrency", 60)


def test_a_busy_generator_gets_a_second_process(server, monkeypatch):
    monkeypatch.setattr(worker_pool, "BUSY", 0)
    monkeypatch.setattr(worker_pool.machine, "usable_cores", lambda: [0, 1])
    mock = server(ttft_s=0.05)
    (trial,) = evenbench.load(mock.url, "mock", **SMALL | {"requests": 120}).analysis.runs[0].trials
    measured = trial.service.headline
    assert (measured.generator.processes, measured.ok, measured.most_at_once) == (2, 120, 4)
    measured.generator.cpu_s = 2 * measured.seconds
    assert "was the bottleneck" in str(server_warnings([trial]))


@pytest.mark.slow
def test_the_limit_on_open_files_is_lifted_spread_or_named(cli, server):
    def limited(soft, hard, *flags, status=0):
        flags = ["--model", "mock", "--concurrency", 150, "--requests", 150, "--output-tokens", 1, "--json", *flags]
        limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))  # noqa: E731
        return cli("load", server(ttft_s=0.7).url, *flags, "--warmup", 0, preexec_fn=limit, status=status)

    for done in (limited(64, 1024), limited(100, 100)):
        assert values_of(json.loads(done.stdout)["results"][0])["requests_ok"] == 150
    assert "not the server, ran out of open files" in limited(100, 100, "--processes", 1, status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(cli, server, number):
    mock = server(ttft_s=0.01)
    process = cli.start("load", mock.url, "--model", "mock", "--duration", "10m", "--warmup", 0)
    wait_until(lambda: len(mock.bodies) > 3)
    (worker,) = psutil.Process(process.pid).children()
    process.send_signal(number)
    assert process.wait() == (130 if number == signal.SIGINT else -9)
    wait_until(lambda: not worker.is_running() or worker.status() == "zombie", 10)


def test_poisson_arrivals_have_the_rate_and_the_scatter():
    gaps = np.diff(at_rate(50, 20_000, "poisson", 1)[:, 0])
    assert (gaps.mean(), gaps.std()) == pytest.approx((0.02, 0.02), rel=0.03)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"concurrency": 2, "rate": 1}, "Keep one"),
        ({"capacity": True}, "needs a limit"),
        ({"rate": 0}, "--rate"),
        ({"duration": "soon"}, "--duration"),
        ({"prefix_tokens": 128}, "less than"),
        ({"rate": 1e6, "duration": "1h"}, "limit of 5,000,000"),
        ({"stream": False, "ttft_limit": "1s"}, "streamed"),
        ({"prompts": "absent.jsonl"}, "does not exist"),
        ({"api_key_env": "sk-abc123"}, "never the key"),
        ({"url": "ftp://127.0.0.1"}, "not the URL"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_sent(server, settings, words):
    mock = server()
    with pytest.raises(InputError, match=words):
        evenbench.load(**{"url": mock.url, "model": "mock"} | settings)
    assert not mock.bodies
    assert not Path("runs").exists()
