"""Studies of servers: the same-work check, the capacity search, and real engines."""

import csv
import io
import json
import shlex
from pathlib import Path

import psutil
import pytest
from support import PYTHON, READY_LLAMA, ROOT, by_name, run_study, trials_of, values_of, wait_until, write_study

import evenbench
from evenbench.datasets import CACHE_NAMESPACE
from evenbench.envs import lines
from evenbench.envs.builds import base_lock
from evenbench.loadgen import capacity
from evenbench.loadgen.target import Address, CompletionRequest, Dialect, Target
from evenbench.records.loads import Generator, Load, Search, Service
from evenbench.records.plan import Contender
from evenbench.runners.transformers.serve import drop_penalties
from evenbench.shapes.serving.rounds import params_for
from evenbench.system import machine
from evenbench.util import cache
from evenbench.workloads.serving.quality_eval import built_in_questions

LOAD = {"name": "llm-serve", "model": "mock", "input_tokens": 30, "output_tokens": 8, "requests": 8, "warmup": 0}
REAL = {"name": "llm-serve", "input_tokens": 24, "output_tokens": 6, "requests": 2, "concurrency": 2, "warmup": 0}


def compare(mocks, load=None, **keys):
    contenders = [{"name": name, "url": mock.url} | keys.pop(name, {}) for name, mock in mocks.items()]
    return run_study(*contenders, workloads=[LOAD | (load or {})], **keys)


def started(name, **settings):
    program = shlex.quote(str(ROOT / "tests/chat_server.py"))
    return {"name": name, "command": f"{PYTHON} {program} $EVENBENCH_PORT {shlex.quote(json.dumps(settings))}"}


@pytest.mark.parametrize(
    ("load", "change"),
    [
        ({"concurrency": 1}, {"concurrency": 4}),
        ({}, {"requests": 12}),
        ({"duration": 60}, {"duration": 90}),
        ({"rate": 200}, {"arrivals": "constant"}),
        ({}, {"extra": {"top_k": 1}}),
        ({}, {"input_tokens": 20}),
    ],
    ids=str,
)
def test_a_server_under_another_load_is_not_ranked(server, load, change):
    run = compare({"a": server(), "b": server()}, load, b={"params": change})
    row = run.results[1]
    assert (row["check"]["status"], row["check"]["cause"], row["verdict"]) == ("different", "requests", None)
    assert f"differ in {next(iter(change))}." in row["check"]["hint"]
    assert not run.ok and run.analysis.results.comparisons[0].fastest is None


def test_two_traces_of_one_name_are_other_loads(server):
    for folder, last_s in (("a", 0.02), ("b", 0.2)):
        Path(folder).mkdir()
        Path(folder, "trace.jsonl").write_text(f'{{"timestamp": 0}}\n{{"timestamp": {last_s}}}\n')
    run = compare({"a": server(), "b": server()}, {"trace": "a/trace.jsonl"}, b={"params": {"trace": "b/trace.jsonl"}})
    assert run.results[1]["check"]["cause"] == "requests"


def test_a_check_by_quality_allows_other_words_in_a_request_but_no_other_load(server):
    changes = {"b": {"extra": {"cache_prompt": False}}, "c": {"concurrency": 1}}
    on_purpose = {name: {"check": "quality", "params": params} for name, params in changes.items()}
    rows = compare({"a": server(), "b": server(), "c": server()}, **on_purpose).results
    assert [row["check"]["cause"] == "requests" for row in rows[1:]] == [False, True]


def test_how_a_load_is_generated_is_not_its_work(server):
    run = compare({"a": server(), "b": server()}, b={"params": {"warmup": 2, "stall": 30, "lengths": "ignore_eos"}})
    assert run.results[1]["check"]["status"] == "same"


def test_contenders_get_the_same_requests_and_other_work_is_not_ranked(server):
    mocks = {
        "first": server(),
        "twin": server(tokens_per_chunk=3),
        "hasty": server(stop_after=5),
        "forgetful": server(context=20),
        "other": server(weights="b"),
        "flaky": server(fault=429),
    }
    run = compare(mocks)
    rows = by_name(run.results)
    assert sorted(mocks["first"].prompts) == sorted(mocks["twin"].prompts)
    assert (rows["twin"]["check"]["status"], rows["twin"]["check"]["by"]) == ("same", "outputs")
    causes = {name: row["check"]["cause"] for name, row in rows.items() if row["verdict"] is None}
    expected = {"hasty": "stopped-early", "forgetful": "truncated-prompts", "other": "outputs", "flaky": "failures"}
    assert causes == expected
    assert not run.ok


def test_a_first_contender_that_stops_early_is_not_the_standard(server):
    rows = by_name(compare({"hasty": server(stop_after=2), "whole": server()}).results)
    assert (rows["hasty"]["verdict"], rows["whole"]["verdict"]) == (None, "baseline")


def test_a_declared_quantisation_is_judged_by_quality(server):
    def knowing(count):
        return {question.prompt: question.answers for question in built_in_questions()[:count]}.get

    mocks = {
        name: server(weights=name, knows=knowing(count)) for name, count in {"full": 60, "q8": 58, "q2": 20}.items()
    }
    rows = by_name(compare(mocks, q8={"check": "quality"}, q2={"check": "quality"}).results)
    checks = [(rows[name]["check"]["status"], rows[name]["check"]["by"]) for name in ("q8", "q2")]
    assert checks == [("same", "quality"), ("different", "quality")]


def test_servers_are_started_measured_and_stopped():
    crash = {"name": "crash", "command": "echo 'no such device' >&2; exit 3"}
    deaf = {"name": "deaf", "command": "sleep 100"}
    rows = by_name(run_study(started("a"), started("b"), crash, deaf, workloads=[LOAD], timeout="5s").results)
    assert rows["b"]["check"]["status"] == "same"
    assert values_of(rows["a"])["startup_s"] > 0
    assert values_of(rows["a"])["peak_memory_bytes"] > 5e6
    assert "no such device" in rows["crash"]["reason"]
    assert "$EVENBENCH_PORT" in rows["deaf"]["reason"]
    assert not psutil.Process().children()


def searched(throughput, limit_rate):
    """Search a server that can finish so many requests a second, and keeps its limits up to some rate."""
    service = Service(search=Search(percentile=99, resolution=0.1))

    def load(done, kept, **kind):
        counts = {"seconds": 1, "ok": 100, "most_at_once": 1, "output_tokens": 1, "asked_tokens": 1}
        generator = Generator(processes=1, cpu_s=0, lag_p50_s=0, lag_p99_s=0)
        misses = {"ttft": 0 if kept else 100}
        service.loads.append(
            Load(**kind, **counts, figures={"requests_per_s": done}, misses=misses, generator=generator)
        )
        return service.loads[-1]

    capacity.search(
        lambda at_once, _: load(min(at_once, throughput), limit_rate > 0, concurrency=at_once),
        lambda rate: load(min(rate, throughput), rate <= limit_rate, rate=rate),
        99,
        0.1,
    )
    return service.capacity


@pytest.mark.parametrize(("throughput", "limit_rate"), [(1, 0.3), (50, 7), (50, 48), (900, 400), (50, 1000)])
def test_the_search_brackets_the_capacity_and_never_passes_the_throughput(throughput, limit_rate):
    assert min(throughput, limit_rate) / 1.1 <= searched(throughput, limit_rate) <= min(throughput, limit_rate)


@pytest.mark.parametrize("limit_rate", [0, 0.001])
def test_a_search_ends_where_no_rate_keeps_the_limits(limit_rate):
    assert searched(50, limit_rate) is None


def test_a_report_shows_capacity_latency_and_cost(server, cli, monkeypatch):
    monkeypatch.setattr(capacity, "SHORTEST_LOOP_S", 0.1)
    mocks = {"wide": server(slots=2, ttft_s=0.02, gap_s=0.02), "late": server(gap_s=0.11)}
    load = {"capacity": True, "tpot_limit": "100ms", "resolution": 0.3, "output_tokens": 2, "answer_tokens": 1}
    run = compare(mocks, load, rounds=2, wide={"price": 3.6}, late={"price": 1})
    wide, late = run.results
    found = wide["metrics"]["capacity_requests_per_s"]
    assert found["low"] <= found["value"] <= 2 / 0.04
    assert found["high"] > found["value"]
    assert (wide["primary_metric"], late["verdict"], late["reached_target"]) == (
        "capacity_requests_per_s",
        "slower",
        False,
    )
    assert "cost_per_million_output_tokens_usd" in wide["metrics"].keys() - late["metrics"].keys()
    page = (run.path / "report.html").read_text()
    assert all(words in page for words in ("p99 TPOT against throughput", "Cost against throughput", "at no rate"))
    assert "capacity" in cli("report", run.path, "--format", "md", "--rank-by", "cost").stdout
    samples = csv.DictReader(io.StringIO(cli("report", run.path, "--samples").stdout))
    assert {"ttft_s", "latency_s"} <= {sample["metric"] for sample in samples}


@pytest.mark.slow
def test_resuming_draws_new_prompts_and_the_run_compares_and_reproduces(server, cli):
    mocks = server(ttft_s=0.01), server(ttft_s=0.01)
    study = write_study(*({"name": str(n), "url": one.url} for n, one in enumerate(mocks)), workloads=[LOAD], rounds=3)
    process = cli.start("run", study, "--out", "run")
    wait_until(lambda: len(trials_of("run")) >= 3)
    process.kill()
    process.wait()
    assert [row["rounds"] for row in cli.json("resume", "run")["results"]] == [3, 3]
    loads = [prompt for prompt in mocks[0].prompts if not prompt.startswith("Continue")]
    assert len(loads) == len(set(loads))
    again = evenbench.reproduce("run", "again", yes=True)
    assert again.run.ok
    assert "output_tokens_per_s" in {gate.metric for gate in evenbench.compare("run", "again").gates}
    across = cli.json("report", "run", "again")["results"]
    assert [row["check"]["status"] for row in across] == ["same"] * 4


def test_a_models_own_penalty_is_kept_from_transformers_and_its_files_stay_as_they_are():
    (weights := Path("weights")).mkdir()
    (weights / "model.safetensors").write_text("numbers")
    (weights / "generation_config.json").write_text(own := json.dumps({"repetition_penalty": 1.1, "eos_token_id": 2}))
    (link := Path("model")).symlink_to(weights.absolute())
    drop_penalties(link)
    assert json.loads((link / "generation_config.json").read_text()) == {"eos_token_id": 2}
    assert (link / "model.safetensors").read_text() == "numbers"
    assert (weights / "generation_config.json").read_text() == own


def test_with_continuous_batching_transformers_is_given_no_token_to_stop_at():
    def lengths(batching, given):
        options, params = {"continuous_batching": batching}, {"lengths": given}
        return params_for(Contender(name="a", use="transformers", options=options, params=params), "serving")["lengths"]

    assert (lengths(False, "auto"), lengths(True, "free")) == ("auto", "free")
    target = Target(Address.parse("localhost"), "model", dialect=Dialect(lengths(True, "auto")))
    assert json.loads(target.body(CompletionRequest("Hello", 8))["generation_config"]) == {"eos_token_id": -1}


def test_gpu_engines_are_skipped_on_a_cpu_without_an_install(home):
    rows = run_study("vllm", "sglang", "tensorrt-llm", workloads=[LOAD], device="cpu").results
    assert [row["reason"] for row in rows] == [f"{row['contender']} does not run on cpu" for row in rows]
    assert not (home / "envs").exists()


@pytest.mark.slow
@pytest.mark.readme
def test_real_engines_agree_and_a_damaged_model_is_flagged(tmp_path):
    from greedy_answers import damaged

    broken = READY_LLAMA | {"name": "broken", "params": {"weights": damaged(tmp_path / "m", rope_theta=10_000)}}
    run = run_study("transformers", READY_LLAMA, broken, workloads=[REAL | {"answer_tokens": 8}], device="cpu")
    rows = by_name(run.results)
    assert (rows["llama.cpp"]["check"]["status"], rows["broken"]["check"]["cause"]) == ("same", "outputs")
    said = "".join(log.read_text() for log in run.path.glob("logs/*"))
    lacks_avx2 = "SSE3 = 1" in said and "AVX2 = 1" not in said
    assert ["AVX2" in "".join(rows[name]["notes"]) for name in ("llama.cpp", "transformers")] == [lacks_avx2, False]
    for trial in trials_of(run.path):
        service = trial["service"]
        (load,) = service["loads"]
        assert (load["ok"], load["output_tokens"], load["estimated"]) == (2, 12, 0)
        assert load["prompt_tokens"] == 2 * (24 + 30), "exact lengths, beside the chat template's 30 tokens"
        assert trial["usage"]["peak_memory_bytes"] > 2e8


def test_where_one_engine_cant_be_made_to_go_on_none_is():
    llama, ollama = (Contender(name=use, use=use, params={"lengths": "auto"}) for use in ("llama.cpp", "ollama"))
    assert params_for(llama, "serving", [llama])["lengths"] == "auto"
    assert params_for(llama, "serving", [llama, ollama])["lengths"] == "free"


@pytest.mark.skipif(lines.this_platform() != "linux-64", reason="only x86-64 Linux has a compiled build")
def test_llama_cpp_is_compiled_for_a_cpu_unless_it_cant_be_or_the_ready_build_is_named(monkeypatch, home):
    def lock(device="cpu", *packages):
        return base_lock("llama.cpp", "serving", device, list(packages)).stem

    assert (lock(), lock("cuda"), lock("cpu", "conda:llama.cpp")) == (
        "llama-cpp-compiled",
        "llama-cpp-cuda",
        "llama-cpp",
    )
    monkeypatch.setenv("CXX", "false")
    assert lock() == "llama-cpp"


@pytest.mark.slow
@pytest.mark.timeout(2400)  # Beside other tests, compiling takes over a quarter of an hour on two cores.
def test_the_compiled_llama_cpp_uses_the_cpus_instructions(request):
    if request.config.getoption("shard"):
        pytest.skip("compiling would take a quarter of CI's hour")
    (row,) = run_study("llama.cpp", workloads=[REAL], device="cpu").results
    used = set(row["facts"]["instructions"].lower().split())
    assert used & {"avx2", "avx512_bf16"} == machine.cpu_flags() & {"avx2", "avx512_bf16"}


@pytest.mark.slow
def test_ollama_words_conversations_as_llama_cpp_does():
    load = REAL | {"answer_tokens": 6, "system_tokens": 8, "session_turns": 2, "requests": 4}
    run = run_study(READY_LLAMA, "ollama", workloads=[load], device="cpu", threads=1, precision="fp16")
    check = run.results[1]["check"]
    assert check["status"] == "same" and "log-probabilities within" in check["covered"]
    first, second = (trial["service"]["loads"][0] for trial in trials_of(run.path))
    assert first["prompt_tokens"] == second["prompt_tokens"] and first["ok"] == second["ok"] == 4
    assert ("AVX2" in run.results[1]["facts"]["instructions"].split()) == ("avx2" in machine.cpu_flags())


@pytest.mark.slow
def test_a_gguf_file_is_served_as_it_is_and_an_undeclared_q8_is_caught():
    load = REAL | {"answer_tokens": 6}
    eight_bits = READY_LLAMA | {"name": "q8", "check": "none", "options": {"quantization": "Q8_0"}}
    run_study(eight_bits, workloads=[load], device="cpu")
    converted = cache.home().glob(f"{CACHE_NAMESPACE}/*[Ss]mol*135*llama*/weights")
    (file := Path("mine.gguf")).symlink_to(min(converted, key=lambda path: abs(path.stat().st_size - 1.45e8)))
    undeclared = READY_LLAMA | {"name": "q8", "params": {"weights": str(file)}}
    check = run_study(READY_LLAMA, undeclared, workloads=[load], device="cpu").results[1]["check"]
    assert check["cause"] == "outputs" and "log-probabilities" in check["hint"]
    check = run_study("transformers", undeclared, workloads=[REAL], device="cpu").results[1]["check"]
    assert check["cause"] == "outputs" and "no near tie" in check["hint"]

    alone, skipped = run_study(
        READY_LLAMA, "transformers", workloads=[load | {"model": str(file)}], device="cpu"
    ).results
    assert values_of(alone)["requests_ok"] == 2 and "--cache-type" not in alone["facts"]["command"]
    assert skipped["reason"] == "transformers lacks GGUF files"
