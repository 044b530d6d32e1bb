"""`evenbench analyze` on real logs, and on logs as users have them."""

import gzip
import json
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from support import shared_file, values_of

import evenbench
from evenbench.errors import InputError
from evenbench.flops.architectures import BUILT_IN, architecture_of
from evenbench.logparse import lines

MODEL = {"model": "llama-3.1-8b", "devices": 8, "accelerator": "H100", "precision": "bf16", "sequence_length": 8192}
SERVED = dict.fromkeys(("output_throughput", "completed", "duration", "total_input_tokens", "total_output_tokens"), 1)


def analyze(log, **flags):
    (row,) = evenbench.analyze(log, **flags).results
    return row, values_of(row)


def near(values, share):
    return [value and pytest.approx(value, rel=share) for value in values]


def real(name, **flags):
    return analyze(shared_file(f"data/logs/training/{name}"), **flags)


def megatron(steps, start=0, seconds=lambda step: 2.0):
    moment = datetime(2026, 1, 31, 23, 59, 30) + timedelta(seconds=start)
    for step in steps:
        moment += timedelta(seconds=seconds(step))
        took = f"elapsed time per iteration (ms): {1000 * seconds(step)}"
        yield f" [{moment}] iteration {step:8}/     100 | {took} | global batch size:     8 | lm loss: 1.0E+01 |\n"


def written(content, name="job.log"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else "".join(content).encode())
    return name


def test_nemos_example_gives_its_published_values(cli):
    flags = ["--steps", "10:30", "--devices", 256, "--accelerator", "h100", "--flops-per-sample", 2.2e15]
    values = values_of(cli.json("analyze", log := shared_file("data/nemo/dllogger.json"), *flags)["results"][0])
    expected = {
        "step_s": 25.39738855,
        "tflops_per_device": 692.98463368,
        "mfu": 0.35034612,
        "clock_step_s": 25.39888715,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=1e-7)
    assert (values["stalls"], values["step_sd_s"]) == (2, pytest.approx(0.36, abs=0.03))
    row, counted = analyze(log, steps="10:30", devices=256, accelerator="H100", precision="bf16")
    assert counted["mfu"] == pytest.approx(0.70069225 * 2.204413 / 2.2)
    assert "precision=fp8" in str(row["warnings"])


@pytest.mark.parametrize(
    ("name", "steps", "step_s", "tokens_per_s", "tflops", "more"),
    [
        ("nemo-console-qwen32b.log", "5:19", 27.4884, 76_292, None, {"first_logged_step": 0, "last_logged_step": 19}),
        ("megatron-bridge-llama3.log", "11:20", 0.45179, 72_529, None, {"stalls": 1}),
        ("megatron-deepspeed-gpt.log", "2:5", 75.0452, 55_890, 149.52, {}),
        ("megatron-primus-ansi.log", "4:10", 0.518314, 63_221, 517.06, {}),
        ("maxtext-console.log", "19:49", 1.07261, None, 168.59, {"stalls": 2}),
        ("maxtext-console.log", "2:49", 5.59696, None, 161.0, {}),
        ("maxtext-metrics.jsonl", "3:5", 0.396842, None, 112.22, {}),
        ("torchtitan-every-step.log", "3:10", 2.00638, 81_660, 860.54, {"reported_mfu": 0.3825}),
        ("torchtitan-two-lines.log", "2:10", 2.14633, 76_216, 801.95, {"reported_mfu": 0.3564}),
        ("hf-console-llama70b-lora.log", "2:20", 19.63, None, None, {"evaluation_s": 3986, "wall_s": 44.93 * 440}),
        (
            "mllog-gpt-oss-20b.log",
            None,
            6.37152,
            82_286,
            None,
            {"steps": 4416, "wall_s": 31529.438, "evaluation_s": 3097.582},
        ),
    ],
)
def test_real_logs(name, steps, step_s, tokens_per_s, tflops, more):
    _, values = real(name, steps=steps)
    expected = {
        "step_s": step_s,
        "tokens_per_s": tokens_per_s,
        "reported_tflops_per_device": tflops,
        "restarts": 0,
    } | more
    assert [values.get(name) for name in expected] == near(expected.values(), 2e-4)


def test_real_logs_give_their_jobs_facts():
    row, values = real("nemo-console-qwen32b.log")
    assert [row["facts"][key] for key in ("devices", "accelerator", "precision")] == [16, "B200", "bf16"]
    assert row["params"]["flops_per_sample"] == BUILT_IN["qwen2.5-32b"].flops_per_sample(4096)
    row, values = real("megatron-deepspeed-gpt.log")
    assert (row["facts"]["devices"], row["facts"]["precision"]) == (16, "fp16")
    assert all(words in str(row["warnings"]) for words in ("give --accelerator.", "never says that it finished"))
    assert real("megatron-bridge-llama3.log")[0]["facts"]["devices"] == 8
    _, values = real("torchtitan-every-step.log")
    assert values["mfu"] == pytest.approx(values["reported_mfu"], rel=0.01)
    assert "32.3" in str(real("maxtext-console.log", steps="2:49")[0]["warnings"])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf-trainer-state-tiny.json", "steps 7 to 35"),
        ("mllog-no-timestamps.log", r"steps 1 to 47.*success.*3\.598.*3\.6"),
    ],
)
def test_real_logs_without_times_say_so(name, words):
    with pytest.raises(InputError, match=f"no times.*{words}"):
        real(name)


@pytest.mark.parametrize(
    ("name", "line", "rate", "expected"),
    [
        ("vllm-llama8b.json", 1, 1.8, [200, 1.729, 345.79, 0.77887, 0.01910, None]),
        ("sglang-rate-sweep.jsonl", 1, 1, [300, 1.005, 537.41, 0.08575, 0.01364, 7.819]),
        ("sglang-rate-sweep.jsonl", 5, 16, [3200, 8.354, 4288.05, 0.61425, 0.17912, 159.469]),
        ("sglang-rate-sweep.jsonl", 7, 8, [2400, 7.644, 1471.09, 0.08317, 0.01767, 3.292]),
        ("sglang-infinite-rate.jsonl", 1, "unlimited", [3000, 8.779, 4520.70, 91.28221, 0.15901, 243.518]),
        ("sglang-infinite-rate.jsonl", 7, "unlimited", [2000, 20.571, 3939.93, 18.72692, 0.08559, 48.730]),
    ],
)
def test_real_serving_results(name, line, rate, expected):
    row = evenbench.analyze(shared_file(f"data/logs/serving/{name}")).results[line - 1]
    names = ("requests_ok", "requests_per_s", "output_tokens_per_s", "ttft_p50_s", "itl_p50_s", "latency_p50_s")
    assert list(map(values_of(row).get, names)) == near(expected, 5e-4)
    assert row["params"]["rate"] == rate


@pytest.mark.parametrize(
    ("name", "length", "flops"),
    [
        *(
            ("llama3.1-8B", 8192, 4.744221e14),
            ("llama-3.1-70b", 8192, 3.943914e15),
            ("llama-3.1-405b", 8192, 2.150748e16),
        ),
        *(("mixtral-8x7b", 4096, 3.396976e14), ("gpt3-175b", 2048, 2.204413e15)),
    ],
)
def test_flops_match_the_published_table(name, length, flops):
    assert architecture_of(name).flops_per_sample(length) == pytest.approx(flops, rel=1e-6)


def test_a_config_gives_an_architecture():
    config = {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"intermediate_size": 14336, "vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}
    config |= {"model_type": "mixtral"}
    written(json.dumps(config).encode("utf-8-sig"), "mine/config.json")
    assert architecture_of("mine") == BUILT_IN["mixtral-8x7b"].stack()
    with pytest.raises(InputError, match="flops-per-sample"):
        architecture_of(written(json.dumps(config | {"kv_lora_rank": 512})))


CLEAN = list(megatron(range(1, 31), seconds=lambda step: 2 + step / 100))
UNDATED = [re.sub(r"\[.*?\]", "", line) for line in CLEAN]
VARIANTS = {
    "crlf": "".join(CLEAN).replace("\n", "\r\n"),
    "gzip": gzip.compress("".join(CLEAN).encode()),
    "utf-16": "".join(CLEAN).encode("utf-16"),
    "colours": [f"\x1b[32m{line.replace('elapsed', chr(27) + '[1melapsed')}\x1b[0m" for line in CLEAN],
    "pods": [f"[pod/job-{pod}/main] 2026-02-01T00:00:00.1234Z {line}" for line in CLEAN for pod in range(3)],
    "bars": [f"\r 10%|█ | 1/10 [00:01<00:09]\r{line}" for line in CLEAN],
    "cut": [*CLEAN, " iteration       31/     100 | elapsed time per iteration (ms): 2"],
    "undated": UNDATED,
    "rank after rank": [f"[rank{rank}]:{line}" for rank in range(2) for line in CLEAN],
    "undated rank after rank": [f"{rank}: {line}" for rank in range(2) for line in UNDATED],
    "a rank lags": [line for pair in zip(UNDATED, UNDATED[:1] + UNDATED[:-1], strict=True) for line in pair],
    "bad bytes": b"\xff\x00\xfe junk\n" + "".join(CLEAN).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_log_as_users_have_it_gives_the_clean_ones_figures(variant, monkeypatch):
    expected = analyze(written(CLEAN), **MODEL)[1]
    assert expected["step_s"] == pytest.approx(2.18)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 333)
    assert analyze(written(VARIANTS[variant], "other"), **MODEL)[1] == pytest.approx(expected)


@pytest.mark.parametrize("is_dated", [True, False])
@pytest.mark.parametrize("in_files", [True, False])
def test_steps_that_a_restart_repeats_count_once(is_dated, in_files):
    first, second = (
        list(megatron(range(1, 21))),
        list(megatron(range(11, 41), 100, lambda step: 30 if step == 11 else 2)),
    )
    second.insert(0, "  successfully loaded checkpoint from /ckpt at iteration 10\n")
    texts = [re.sub(r"\[.*?\]" * (not is_dated), "", "".join(part)) for part in (first, second)]
    for number, text in zip((9, 10), texts, strict=True) if in_files else [(1, "".join(texts))]:
        written(text, f"job/attempt-{number}.log")
    _, values = analyze("job")
    assert [values[name] for name in ("step_s", "restarts", "redone_steps", "stalls")] == [2, 1, 10, 0]
    assert values.get("goodput_fraction") == (pytest.approx(35 * 2 / (188 - 10)) if is_dated else None)


def test_pauses_that_the_step_timer_leaves_out_are_lost_time():
    log = [*megatron(range(1, 56)), *megatron(range(56, 106), start=110 + 100)]
    assert analyze(written(log))[1]["goodput_fraction"] == pytest.approx(2 / 3, abs=0.01)


def test_a_batch_that_was_ramped_up_counts_as_it_was_in_the_range():
    log = [line.replace("size:     8", "size:     2") for line in CLEAN[:3]] + CLEAN[3:]
    assert analyze(written(log))[0]["params"]["batch_size"] == 8


def test_attempts_go_by_their_dates_and_not_their_names():
    written(megatron(range(1, 21)), "job/pod-z.log")
    written(megatron(range(11, 31), start=100), "job/pod-a.log")
    assert analyze("job")[1]["redone_steps"] == 10


def test_maxtexts_dates_have_no_year():
    moments = [*range(10), *range(30, 40)]
    line = "I0317 10:00:{:02}.5 7 metric_logger.py:1] completed step: {}, seconds: 1.0, loss: 1\n"
    _, values = analyze(written(map(line.format, moments, [*range(10), *range(5, 15)])))
    assert (values["redone_steps"], values["goodput_fraction"]) == (5, pytest.approx(10 / 35))


def test_a_checkpoint_lasts_from_the_first_ranks_start_to_the_last_ones_end():
    for rank, (start, end) in enumerate([("00:10", "03:00"), ("00:08", "02:50")]):
        saves = [f"[NeMo I 2026-02-01 00:{start} x:1] Checkpoint save for step 25 started at 1.\n"]
        saves.append(
            f"[NeMo I 2026-02-01 00:{end} x:2] Async checkpoint save for step 25 (/a) finalized successfully.\n"
        )
        written(CLEAN + saves, f"rank{rank}.log")
    _, values = analyze(["rank0.log", "rank1.log"], join=True)
    assert (values["checkpoints"], values["checkpoint_write_s"], values["restarts"]) == (1, 172, 0)


@pytest.mark.slow
def test_logs_are_priced_reported_and_compared(cli):
    flags = [part for key, value in MODEL.items() for part in (f"--{key.replace('_', '-')}", value)]
    old, new = (
        written(megatron(range(1, 31)), "old.log"),
        written(megatron(range(1, 31), seconds=lambda _: 3), "<b>.log"),
    )
    (row,) = cli.json("analyze", old, *flags, "--price", 36, "--out", "old")["results"]
    assert values_of(row)["mfu"] == pytest.approx(4.744221e14 / 2 / 989e12)
    assert values_of(row)["cost_per_billion_tokens_usd"] == pytest.approx(0.01 * 1e9 / 32768)
    assert "an MFU of 16.0%" in cli("analyze", new, *flags, "--out", "new").stdout
    assert "regressed" in cli("compare", "old", "new", status=1).stdout
    assert [row["verdict"] for row in cli.json("report", "old", "new")["results"]] == ["baseline", "slower"]
    assert [row["verdict"] for row in evenbench.analyze([old, new], **MODEL).results] == ["baseline", "slower"]
    assert [row["verdict"] for row in evenbench.analyze([old, new]).results] == ["baseline", "baseline"]
    assert "<b>.log" not in Path("new/report.html").read_text()
    assert "8 × H100" in cli("report", "old", "--format", "md").stdout


def test_without_the_facts_for_mfu_the_rest_is_given_and_the_flags_named():
    row, values = analyze(written(CLEAN), model="llama-2-7b", precision="bf16")
    assert ("mfu" in values, values["samples_per_s"]) == (False, pytest.approx(8 / 2.18))
    assert row["warnings"] == ["for its MFU, give --devices, --accelerator, --sequence-length."]


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ("Epoch 1: loss 0.3\n", {}, "known format"),
        ("", {}, "known format"),
        ('{"log_history": [{"loss": 1', {}, "cut short"),
        ('{"output_throughput": 1, "completed": 1, "duration": 0}', {}, "lacks a figure"),
        (json.dumps(SERVED) + '\n{"completed": 1,}\n', {}, "line 2: not JSON"),
        (CLEAN, {"steps": "50:60"}, "has steps 1 to 30"),
        (CLEAN, {"steps": "9:3"}, "empty"),
        (CLEAN, {"steps": "ten"}, "not a range"),
        (CLEAN, MODEL | {"devices": 1}, "MFU would be 176%"),
        (CLEAN, {"model": "lama-2-7b"}, "Did you mean 'llama-2-7b'"),
        (CLEAN, {"accelerator": "h1000"}, "Did you mean 'h100'"),
        (CLEAN, {"devices": 0}, "--devices"),
        (CLEAN, {"price": "aws/g5.xlarge"}, "--nodes"),
    ],
    ids=range(13),
)
def test_bad_input_gets_its_cause_and_leaves_no_run(content, flags, words):
    with pytest.raises(InputError, match=words):
        analyze(written(content), **flags)
    assert not Path("runs").exists()
