"""Logs with a line for each step: NeMo, Megatron-LM, MaxText, torchtitan, and nanoGPT and its kin."""

from __future__ import annotations

import re
from dataclasses import replace

from evenbench.logparse.console_reader import ConsoleFormat
from evenbench.logparse.lines import NUMBER
from evenbench.logparse.pauses import PauseMessage


def fields(**patterns: bytes) -> dict[str, re.Pattern[bytes]]:
    """Compile each field's pattern, in which `#` stands for its number.

    Each pattern goes on past the number, so that a line which was cut inside it gives none.
    """
    return {name: re.compile(pattern.replace(b"#", NUMBER)) for name, pattern in patterns.items()}


REST = rb"[^\r\n]{0,4000}"
STEP = re.compile(rb" *(?P<step>\d{1,12})")
SECONDS = rb"[^\r\n]{0,60}? in (?P<seconds>\d{1,9}(?:\.\d+)?) seconds"
MEGATRON = ConsoleFormat(
    "megatron",
    b"per iteration (ms): ",
    re.compile(rb"iteration +(?P<step>\d{1,12})/ *\d+ \|" + REST),
    fields(
        stated_s=rb"per iteration \(ms\): #[ /]",
        loss=rb"lm loss: #",
        batch_size=rb"global batch size: +# ",
        tflops=rb"TFLOP(?:s|/s/GPU\)): #[ /]",
        tokens_per_s=rb"tokens/s/GPU\): #[ /]",
    ),
    b"successfully loaded checkpoint",
    scales={"stated_s": 0.001},
    pauses=(PauseMessage(b"validation loss at iteration"), PauseMessage(b"successfully saved checkpoint")),
)
CONSOLES = (
    ConsoleFormat(
        "nemo",
        b'train_step_timing in s": ',
        re.compile(rb'DLLL \{[^{\r\n]{0,300}"step": (?P<step>\d{1,12}),' + REST),
        fields(stated_s=rb'"train_step_timing in s": #[,}]', loss=rb'train_loss": #', clock=rb'"timestamp": "#"'),
        b'"step": "PARAMETER"',
        smoothing=5,
    ),
    ConsoleFormat(
        "nemo",
        b"train_step_timing in s : ",
        re.compile(rb"DLL 20[\d-]+ [\d:.]+ - (?P<step>\d{1,12}) " + REST),
        fields(stated_s=rb"train_step_timing in s : # ", loss=rb"train_loss : #"),
        b" - PARAMETER ",
        smoothing=5,
    ),
    ConsoleFormat(
        "nemo",
        b"Training epoch ",
        re.compile(rb"Training epoch \d+, iteration [^\r\n]{0,200}?global_step: (?P<step>\d{1,12})" + REST),
        fields(stated_s=rb"train_step_timing in s: # ", loss=rb"train_loss: #", tflops=rb"TFLOPS_per_GPU: #"),
        b"All distributed processes registered",
        smoothing=5,
    ),
    # Megatron-DeepSpeed's timer runs on through evaluations and saves, where Megatron-LM's stops.
    replace(
        MEGATRON,
        line=re.compile(rb"iteration +(?P<step>\d{1,12})/ *\d+ \|(?=[^\r\n]{0,4000}samples per second: )" + REST),
        times_include_pauses=True,
    ),
    MEGATRON,
    ConsoleFormat(
        "maxtext",
        b"completed step: ",
        re.compile(rb"completed step: (?P<step>\d{1,12})," + REST),
        fields(
            stated_s=rb"seconds: #, ",
            loss=rb"loss: #",
            tflops=rb"TFLOP/s/device: #, ",
            tokens_per_s=rb"Tokens/s/device: #, ",
        ),
        b"restoring from this run's directory",
        pauses=(
            PauseMessage(b"aved a checkpoint at step", STEP),
            PauseMessage(b"asynchronous checkpoint save for step", STEP),
            PauseMessage(b"verage loss after step=", STEP),
            PauseMessage(b"Completed eval after train step", STEP),
        ),
        times_include_pauses=True,
    ),
    ConsoleFormat(
        "maxtext",
        b'"perf/step_time_seconds"',
        re.compile(
            rb'\{"(?=[^\r\n]{0,4000}"perf/step_time_seconds")(?:[^\r\n]{0,4000}"step": (?P<step>\d{1,12}))?' + REST
        ),
        fields(
            stated_s=rb'step_time_seconds": #[,}]',
            loss=rb'"learning/loss": #',
            tflops=rb'per_device_tflops_per_sec": #[,}]',
            tokens_per_s=rb'per_device_tokens_per_sec": #[,}]',
        ),
    ),
    ConsoleFormat(
        "torchtitan",
        b"loss: ",
        re.compile(rb"step: (?<!validate step: ) *(?P<step>\d{1,12}) +(?:\x1b\[[\d;]*m)*loss: " + REST),
        fields(loss=rb"loss: +#", tokens_per_s=rb"[tw]ps: #\s", tflops=rb"tflops: #\s", mfu=rb"mfu: #%"),
        b"Training starts at step",
        scales={"mfu": 0.01},
        pauses=(
            PauseMessage(b"validate step:", STEP, is_the_end=True),
            PauseMessage(b"ing the checkpoint", re.compile(rb"(?<!loading the checkpoint)" + SECONDS)),
        ),
        times_include_pauses=True,
    ),
    ConsoleFormat(
        "nanogpt",
        b", time ",
        re.compile(rb"iter (?P<step>\d{1,12}): loss [^\s,]{1,20}, time " + REST),
        fields(stated_s=rb"time #ms", loss=rb"loss #"),
        b"Resuming training from",
        scales={"stated_s": 0.001},
        pauses=(PauseMessage(b", val loss "),),
        times_include_pauses=True,
        is_sampled=True,
    ),
    # The clock of the nanoGPT speedruns stops for validation.
    ConsoleFormat(
        "modded-nanogpt",
        b"train_time:",
        re.compile(rb"step:(?P<step>\d{1,12})/\d+ (?!val_)[^\r\n]{0,400}?train_time: ?[\d.]+ms" + REST),
        fields(clock=rb"train_time: ?#ms", loss=rb"train_loss: ?#"),
        scales={"clock": 0.001},
        pauses=(PauseMessage(b" val_loss:"),),
        has_dates=False,
    ),
    # Its track for optimisers counts in seconds, and logs only at each validation.
    ConsoleFormat(
        "modded-nanogpt",
        b"train_time:",
        re.compile(rb"step:(?P<step>\d{1,12})/\d+ val_loss:[^\r\n]{0,400}?train_time: ?[\d.]+s" + REST),
        fields(clock=rb"train_time: ?#s"),
        has_dates=False,
    ),
    ConsoleFormat(
        "makemore",
        b"| step time ",
        re.compile(rb"step (?P<step>\d{1,12}) \| loss [^\s|]{1,20} \| step time " + REST),
        fields(stated_s=rb"step time #ms", loss=rb"loss #"),
        scales={"stated_s": 0.001},
        is_sampled=True,
    ),
    ConsoleFormat(
        "nanochat",
        b"| dt: ",
        re.compile(rb"step (?P<step>\d{1,12})/\d+ \([\d.]+%\) \| (?=[^\r\n]{0,400}dt: )" + REST),
        fields(stated_s=rb"dt: +# ?ms", loss=rb"loss: #"),
        b"Resuming optimization from step",
        scales={"stated_s": 0.001},
        pauses=(PauseMessage(b"| Validation bpb"), PauseMessage(b"| CORE metric")),
        is_sampled=True,
    ),
    ConsoleFormat(
        "build-nanogpt",
        b"| dt: ",
        re.compile(rb"step +(?P<step>\d{1,12})(?:/\d+)? \| (?=[^\r\n]{0,400}dt: )" + REST),
        fields(stated_s=rb"dt: +# ?ms", loss=rb"loss: #"),
        scales={"stated_s": 0.001},
        pauses=(PauseMessage(b"validation loss: "), PauseMessage(b"HellaSwag accuracy: ")),
        times_include_pauses=True,
        is_sampled=True,
    ),
    ConsoleFormat(
        "llm.c",
        b" MFU | ",
        re.compile(rb"step +(?P<step>\d{1,12})/\d+ \| (?=[^\r\n]{0,400} MFU \| )" + REST),
        fields(stated_s=rb"\| # ms ", loss=rb"loss #"),
        scales={"stated_s": 0.001},
        pauses=(PauseMessage(b"val loss "),),
    ),
)


def last_step(text: bytes) -> int | None:
    steps = [match["step"] for console in CONSOLES for match in console.line.finditer(text) if match["step"]]
    return int(steps[-1]) if steps else None
