"""Logs with a line for each step: NeMo, Megatron-LM, MaxText and torchtitan."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from evenbench.logparse.lines import CLOCKS, COLOUR, NUMBER, date_in, number, prefix_of
from evenbench.logparse.steps import Log

SAVE_START = re.compile(rb"Checkpoint save for step (\d{1,12}) started|saving checkpoint at iteration +(\d{1,12})")
SAVE_END = re.compile(
    rb"checkpoint save for step (\d{1,12}) .*finalized successfully"
    rb"|successfully saved checkpoint from iteration +(\d{1,12})"
)
SAVE_SECONDS = re.compile(rb"Finished saving the checkpoint.* ?in " + NUMBER + rb" seconds")
SAVE_MS = re.compile(rb"save-checkpoint \.+: \([\d.]+, " + NUMBER + rb"\)")
APART_S = 60
CHECKPOINT = re.compile(rb"heckpoint[^\r\n]{0,1000}")


def fields(**patterns: bytes) -> dict[str, re.Pattern[bytes]]:
    """Compile each field's pattern, in which `#` stands for its number.

    Each pattern goes on past the number, so that a line which was cut inside it gives none.
    """
    return {name: re.compile(pattern.replace(b"#", NUMBER)) for name, pattern in patterns.items()}


@dataclass(frozen=True)
class ConsoleFormat:
    framework: str
    #: Every step's line holds it.
    marker: bytes
    #: Has the group `step`, and ends with the line.
    line: re.Pattern[bytes]
    fields: dict[str, re.Pattern[bytes]]
    #: Printed at each start of the job.
    start_message: bytes
    smoothing: int = 1
    #: By what a field is multiplied.
    scales: dict[str, float] = field(default_factory=dict)

    def first_in(self, block: bytes) -> int | None:
        found = self.line.search(block)
        return found.end() if found else None

    def read(self, block: bytes, log: Log, file: str) -> None:
        log.smoothing = self.smoothing
        # `find` is ten times as quick as a pattern, which so gets only the lines of new steps.
        find = block.find
        marker = self.marker
        start_message_at = find(self.start_message)
        newest_heading = b""
        lines = block.replace(b"\r", b"\n") if b"\r" in block else block
        end = 0
        while True:
            at = find(marker, end)
            if at < 0:
                break
            start = lines.rfind(b"\n", end, at) + 1 or end
            end = lines.find(b"\n", at)
            if end < 0:
                end = len(block)
            if 0 <= start_message_at < at:
                log.expect_restart()
                start_message_at = find(self.start_message, at)
                newest_heading = b""
            if newest_heading and find(newest_heading, start, end) >= 0 and find(marker, at + 1, end) < 0:
                continue  # Another rank's echo.
            for match in self.line.finditer(block, start, end):
                step = match["step"]
                self._take(match, int(step) if step else log.count + 1, log, file)
                is_newest = step and log.newest == int(step)
                newest_heading = block[match.start() : match.end("step") + 1] if is_newest else b""
        if start_message_at >= 0:
            log.expect_restart()
        _read_saves(block, log)

    def _take(self, match: re.Match[bytes], step: int, log: Log, file: str) -> None:
        text = match[0]
        prefix = prefix_of(match.string, match.start())
        if b"\x1b" in text:
            text = COLOUR.sub(b"", text)
        values = {name: number(pattern, text) * self.scales.get(name, 1) for name, pattern in self.fields.items()}
        if math.isnan(values.get("stated_s", 0)):
            return
        clock = values.pop("clock", None) or date_in(prefix + text[:40])
        source = (file, CLOCKS.sub(b"", prefix)) if math.isnan(clock) else None
        log.add(step, source, clock, **values)


def _read_saves(block: bytes, log: Log) -> None:
    first = block.find(b"heckpoint")
    if first < 0:
        return
    for match in CHECKPOINT.finditer(block, first):
        line = prefix_of(block, match.start()) + match[0]
        for pattern, moments, choose in ((SAVE_START, log.save_starts, min), (SAVE_END, log.save_ends, max)):
            if found := pattern.search(line):
                step = int(found[1] or found[2])
                moment = date_in(line[: found.start()])
                known = moments.get(step, moment)
                # Ranks begin together. A start much later is that of another attempt.
                is_another_attempt = abs(moment - known) > APART_S
                moments[step] = max(known, moment) if is_another_attempt else choose(known, moment)
        for seconds in (number(SAVE_SECONDS, line), number(SAVE_MS, line) / 1000):
            if seconds >= 0:
                log.save_seconds.append(seconds)


REST = rb"[^\r\n]{0,4000}"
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
    ConsoleFormat(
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
    ),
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
        b"\0never\0",
    ),
    ConsoleFormat(
        "torchtitan",
        b"loss: ",
        re.compile(rb"step: +(?P<step>\d{1,12}) +(?:\x1b\[[\d;]*m)*loss: " + REST),
        fields(loss=rb"loss: +#", tokens_per_s=rb"[tw]ps: #\s", tflops=rb"tflops: #\s", mfu=rb"mfu: #%"),
        b"Training starts at step",
        scales={"mfu": 0.01},
    ),
)


def last_step(text: bytes) -> int | None:
    steps = [match["step"] for console in CONSOLES for match in console.line.finditer(text) if match["step"]]
    return int(steps[-1]) if steps else None
