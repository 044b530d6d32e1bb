"""A small log of each training format, with made-up figures from which the results can be worked out by hand."""

import json
from pathlib import Path

import pytest
from support import values_of

import evenbench
from evenbench.errors import InputError
from evenbench.logparse.consoles import last_step

# A step is 4 sequences of 10 tokens. Per token, a layer has 2·8·4·(2+2) + 2·10·2·4 = 416 multiply-adds in its
# attention and 2·8·32 = 512 in its feed-forward, and the output 8·100 = 800: 6·10·(2·928 + 800) FLOPs a sequence.
FLOPS_PER_SAMPLE = 159_360
SHAPE = {"num_layers": 2, "hidden_size": 8, "num_attention_heads": 2, "ffn_hidden_size": 32}

NEMO_SETTINGS = SHAPE | {"global_batch_size": 4, "encoder_seq_length": 10, "vocab_size": 100, "precision": "bf16-mixed"}
NEMO_DLLOGGER = "".join(
    "DLLL "
    + json.dumps(
        {"timestamp": f"{1_700_000_000 + clock}.0", "elapsedtime": "1.0", "type": "LOG", "step": step, "data": data}
    )
    + "\n"
    for clock, step, data in [
        (0, "PARAMETER", {f"cfg/{key}": value for key, value in NEMO_SETTINGS.items()}),
        (10, 0, {"reduced_train_loss": 9.0, "global_step": 0.0, "train_step_timing in s": 10.0, "epoch": 0}),
        (14, 1, {"reduced_train_loss": 8.0, "global_step": 1.0, "train_step_timing in s": 7.0, "epoch": 0}),
        (15, 2, {"reduced_train_loss": 7.0, "global_step": 2.0, "train_step_timing in s": 5.0, "epoch": 0}),
        (16, 3, {"reduced_train_loss": 6.5, "global_step": 3.0, "train_step_timing in s": 4.0, "epoch": 0}),
    ]
)
NEMO_DLL_CONSOLE = """\
DLL 2025-03-01 10:00:00.000000 - PARAMETER cfg/global_batch_size : 4  cfg/encoder_seq_length : 10
DLL 2025-03-01 10:00:09.000000 - 0 reduced_train_loss : 9.0  train_step_timing in s : 9.0  epoch : 0
DLL 2025-03-01 10:00:12.000000 - 1 reduced_train_loss : 8.0  train_step_timing in s : 6.0  epoch : 0
DLL 2025-03-01 10:00:15.000000 - 2 reduced_train_loss : 7.0  train_step_timing in s : 5.0  epoch : 0
DLL 2025-03-01 10:00:16.000000 - 3 reduced_train_loss : 6.5  train_step_timing in s : 4.0  epoch : 0
"""
NEMO_CONSOLE = """\
GPU 0: NVIDIA H100 80GB HBM3
All distributed processes registered. Starting with 2 processes
    global_batch_size: 4
    seq_length: 10
""" + "".join(
    f"Training epoch 0, iteration {step}/3 | lr: 1e-05 | global_batch_size: 4 | global_step: {step} | "
    f"reduced_train_loss: {loss} | train_step_timing in s: {seconds} | TFLOPS_per_GPU: {tflops} | consumed_samples: 4\n"
    for step, loss, seconds, tflops in [(0, 9, 9, 40), (1, 8, 6, 60), (2, 7, 5, 72), (3, 6.5, 4, 90)]
)
MEGATRON = (
    "using world size: 2, data-parallel size: 2\n"
    + "".join(f"  {key} ........ {value}\n" for key, value in SHAPE.items())
    + "  bf16 ........ True\n  fp8 ........ None\n  seq_length ........ 10\n"
    + " > padded vocab (size: 100) with 28 dummy tokens (new size: 128)\n"
    + "".join(
        f" [2025-03-01 10:00:{clock}] iteration        {step}/       3 | consumed samples:           {4 * step} | "
        f"elapsed time per iteration (ms): {ms} | throughput per GPU (TFLOP/s/GPU): {tflops} | "
        f"global batch size:     4 | lm loss: {loss} | loss scale: 1.0 |\n"
        for clock, step, ms, tflops, loss in [
            (10, 1, 9000.0, 40.0, "9.000000E+00"),
            (15, 2, 5000.0, 72.0, "7.000000E+00"),
            (19, 3, 4000.0, 90.0, "6.500000E+00"),
        ]
    )
    + "  [2025-03-01 10:00:20] saving checkpoint at iteration       3 to /checkpoints\n"
    + "  [2025-03-01 10:00:27] successfully saved checkpoint from iteration       3 to /checkpoints\n"
)
MEGATRON_DEEPSPEED = "node-1:   fp16 ........ True\n" + "".join(
    f"node-1:  iteration        {step}/       3 | elapsed time per iteration (ms): {ms} | global batch size:     4 | "
    f"lm loss: {loss} | actual seqlen:    10 | samples per second: 1.000 | TFLOPs: {tflops} |\n"
    for step, ms, loss, tflops in [(1, 9000.0, 9.0, 40.0), (2, 5000.0, 7.0, 72.0), (3, 4000.0, 6.5, 90.0)]
)
MEGATRON_PRIMUS = "".join(
    f"[\x1b[32m20250301 10:00:{clock}\x1b[0m][\x1b[36mrank-1/2\x1b[0m]\x1b[1m[INFO] : iteration  {step}/  3 | "
    f"elapsed time per iteration (ms): {ms}/9999.0 | throughput per GPU (TFLOP/s/GPU): {tflops}/1.0 | "
    f"tokens per GPU (tokens/s/GPU): {rate}/1.0 | global batch size:     4 | lm loss: {loss} |\x1b[0m\n"
    for clock, step, ms, tflops, rate, loss in [
        (10, 1, 10000.0, 36.0, 2.0, 9.0),
        (15, 2, 5000.0, 72.0, 4.0, 7.0),
        (19, 3, 4000.0, 90.0, 5.0, 6.5),
    ]
)
MAXTEXT_CONSOLE = """\
Config param global_batch_size_to_train_on: 4
Config param max_target_length: 10
Config param dtype: bfloat16
Num_devices: 2, shape (1, 2, 1)
completed step: 1, seconds: 10.000, TFLOP/s/device: 36.000, Tokens/s/device: 2.000, total_weights: 40, loss: 9.000
completed step: 2, seconds: 5.000, TFLOP/s/device: 72.000, Tokens/s/device: 4.000, total_weights: 40, loss: 7.000
completed step: 3, seconds: 4.000, TFLOP/s/device: 90.000, Tokens/s/device: 5.000, total_weights: 40, loss: 6.500
"""
MAXTEXT_METRICS = [
    {"learning/loss": loss, "perf/step_time_seconds": seconds, "perf/per_device_tflops_per_sec": tflops, "lr": 1e-5}
    for loss, seconds, tflops in [(9.0, 10.0, 36.0), (7.0, 5.0, 72.0), (6.5, 4.0, 90.0)]
]
TORCHTITAN = """\
[rank0]:[titan] 2025-03-01 10:00:00,000 - root - INFO - CUDA capacity: NVIDIA H100 with 79.00GiB memory
[rank0]:[titan] 2025-03-01 10:00:00,100 - root - INFO - Building device mesh with parallelism: pp=1, dp_replicate=1, \
dp_shard=2, cp=1, tp=1
[rank0]:[titan] 2025-03-01 10:00:00,200 - root - INFO - Trainer is initialized with local batch size 2, \
global batch size 4, sequence length 10, total steps 3
[rank0]:[titan] 2025-03-01 10:00:00,300 - root - INFO - Training starts at step 1
""" + "".join(
    f"[rank0]:[titan] 2025-03-01 10:00:{clock},500 - root - INFO - \x1b[31mstep:  {step}  \x1b[32mloss: {loss}  "
    f"\x1b[33mmemory: 1.00GiB(1.25%)  \x1b[34mtps: {rate}  \x1b[36mtflops: {tflops}  \x1b[35mmfu: {mfu}%\x1b[39m\n"
    for clock, step, loss, rate, tflops, mfu in [
        (10, 1, 9.0, 2, 36.0, 3.6),
        (15, 2, 7.0, 4, 72.0, 7.2),
        (19, 3, 6.5, 5, 90.0, 9.0),
    ]
)
# Step 3 ends 10 s after step 2, of which an evaluation with its own bar took 6.
HUGGING_FACE_CONSOLE = (
    "  Total train batch size (w. parallel, distributed & accumulation) = 4\n"
    "\r  0%|   | 0/3 [00:00<?, ?it/s]\r 33%|█  | 1/3 [00:10<00:20, 10.00s/it]"
    "\r   \r{'loss': 9.0, 'learning_rate': 1e-05, 'epoch': 0.33}\n"
    "\r 33%|█  | 1/3 [00:10<00:20, 10.00s/it]\r 67%|██ | 2/3 [00:15<00:07,  7.50s/it]"
    "\r   \r{'loss': 7.0, 'learning_rate': 1e-05, 'epoch': 0.67}\n"
    "\r  0%|   | 0/8 [00:00<?, ?it/s]\r100%|███| 8/8 [00:06<00:00,  1.33it/s]"
    "\r   \r{'eval_loss': 7.5, 'eval_runtime': 6.0, 'epoch': 0.67}\n"
    "\r100%|███| 3/3 [00:25<00:00,  8.33s/it]\r   \r{'loss': 6.5, 'learning_rate': 0.0, 'epoch': 1.0}\n"
    "{'train_runtime': 25.5, 'train_samples_per_second': 0.47, 'epoch': 1.0}\n"
)
TRAINER_HISTORY = [{"loss": 9.0, "step": 5}, {"eval_runtime": 6.0, "step": 5}, {"loss": 6.5, "step": 10}]
#: Seconds, key, value and metadata. Two blocks of 40 samples, which are 10 steps, take 50 s and 40 s.
MLPERF_EVENTS = [
    (0, "submission_platform", "2xH100", {}),
    (0, "global_batch_size", 4, {}),
    (0, "max_sequence_length", 10, {}),
    (0, "target_accuracy", 3.5, {}),
    (1, "run_start", None, {}),
    (1, "block_start", None, {"samples_count": 0}),
    (51, "block_stop", None, {"samples_count": 40}),
    (51, "eval_start", None, {"samples_count": 40}),
    (57, "eval_accuracy", 3.25, {"samples_count": 40}),
    (57, "eval_stop", None, {"samples_count": 40}),
    (57, "block_start", None, {"samples_count": 40}),
    (97, "block_stop", None, {"samples_count": 80}),
    (98, "run_stop", None, {"samples_count": 80, "status": "success"}),
]


def json_lines(records, prefix=""):
    return "".join(f"{prefix}{json.dumps(record)}\n" for record in records)


def mlperf_log(has_times):
    events = []
    for seconds, key, value, metadata in MLPERF_EVENTS:
        clock = {"time_ms": 1_700_000_000_000 + 1000 * seconds} if has_times else {}
        events.append({"namespace": "", **clock, "key": key, "value": value, "metadata": metadata})
    return json_lines(events, ":::MLLOG ")


def analyze(text, **flags):
    Path("job.log").write_bytes(text.encode())
    (row,) = evenbench.analyze("job.log", **flags).results
    return row


# In every log steps 2 and 3 take 5 s and 4 s, and where it states rates, those are 72 and 90 TFLOPS.
STEPS = {"step_s": 4.5, "steps": 2, "last_logged_step": 3, "loss": 6.5, "restarts": 0}
TOKENS = {"samples_per_s": 4 / 4.5, "tokens_per_s": 40 / 4.5}
RATES = {"reported_tflops_per_device": 81}
LOGS = {
    "NeMo's dllogger": (NEMO_DLLOGGER, TOKENS | {"clock_step_s": 1, "first_logged_step": 0}, {"precision": "bf16"}),
    "NeMo's dllogger on the console": (NEMO_DLL_CONSOLE, TOKENS | {"clock_step_s": 2}, {}),
    "NeMo's console": (NEMO_CONSOLE, TOKENS | RATES, {"devices": 2, "accelerator": "H100"}),
    "Megatron-LM": (MEGATRON, TOKENS | RATES | {"checkpoint_write_s": 7}, {"devices": 2, "precision": "bf16"}),
    "Megatron-DeepSpeed": (MEGATRON_DEEPSPEED, TOKENS | RATES, {"precision": "fp16"}),
    "Primus": (MEGATRON_PRIMUS, TOKENS | RATES, {"devices": 2}),
    "MaxText's console": (MAXTEXT_CONSOLE, TOKENS | RATES, {"devices": 2, "precision": "bf16"}),
    "MaxText's metrics": (json_lines(MAXTEXT_METRICS), RATES, {}),
    "MaxText's metrics with steps": (
        json_lines(metrics | {"step": float(step)} for step, metrics in enumerate(MAXTEXT_METRICS, 1)),
        RATES,
        {},
    ),
    "torchtitan": (TORCHTITAN, TOKENS | RATES | {"reported_mfu": 0.081}, {"devices": 2, "accelerator": "H100"}),
    "Hugging Face": (HUGGING_FACE_CONSOLE, {"samples_per_s": 4 / 4.5, "evaluation_s": 6, "wall_s": 25.5}, {}),
}


def assert_has(found, expected):
    assert {name: found.get(name) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_its_figures_and_facts(name):
    text, figures, facts = LOGS[name]
    row = analyze(text, steps="2:3")
    assert_has(values_of(row), STEPS | figures)
    assert_has(row["facts"], facts)


@pytest.mark.parametrize("text", [NEMO_DLLOGGER, MEGATRON], ids=["NeMo", "Megatron-LM"])
def test_mfu_follows_from_the_architecture_in_the_log(text):
    row = analyze(text, steps="2:3", devices=2, peak_tflops=1e-6)
    assert row["params"]["flops_per_sample"] == FLOPS_PER_SAMPLE
    assert values_of(row)["mfu"] == pytest.approx(FLOPS_PER_SAMPLE * 4 / 4.5 / 2 / 1e6)


def test_a_line_that_stands_for_several_steps_counts_for_each():
    text = TORCHTITAN.replace("step:  3", "step: 10")
    # 5 s for step 2, and 4 s for the eight up to step 10.
    assert_has(values_of(analyze(text, steps="2:10")), {"step_s": 1, "steps": 9})


def test_the_newest_step_of_a_running_job_is_found():
    assert [last_step(text.encode()) for text in (NEMO_CONSOLE, MEGATRON, TORCHTITAN, "none")] == [3, 3, 3, None]


def test_mlperf_times_blocks_of_steps():
    row = analyze(mlperf_log(has_times=True))
    assert_has(values_of(row), TOKENS | {"step_s": 4.5, "steps": 20, "wall_s": 97, "evaluation_s": 6})
    assert row["facts"]["accelerator"] == "H100"
    assert "`success` at an eval_accuracy of 3.25 (target 3.5)" in str(row["warnings"])


def test_a_trainers_state_gives_only_the_whole_runs_time():
    history = [*TRAINER_HISTORY, {"train_runtime": 45.0, "step": 10}]
    row = analyze(json.dumps({"global_step": 10, "log_history": history}, indent=2))
    assert_has(values_of(row), {"step_s": (45 - 6) / 10, "steps": 10, "loss": 6.5, "wall_s": 45, "evaluation_s": 6})
    assert "only the whole run's time" in str(row["warnings"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps({"log_history": TRAINER_HISTORY}), r"steps 5 to 10, and a last loss of 6\.5"),
        (mlperf_log(has_times=False), r"steps 10 to 20.*success.*3\.25.*3\.5"),
    ],
    ids=["Hugging Face", "MLPerf"],
)
def test_a_log_without_times_says_what_it_has(text, words):
    with pytest.raises(InputError, match=f"no times.*{words}"):
        analyze(text)
