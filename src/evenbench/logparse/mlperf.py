"""MLPerf's training logs, which time blocks of steps between evaluations."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from typing import Any

from evenbench.flops.peaks import accelerator_in
from evenbench.logparse.lines import JSON
from evenbench.logparse.steps import Log

FACTS = {"global_batch_size": "batch_size", "max_sequence_length": "sequence_length"}
EVENT = re.compile(
    rb':::MLLOG (\{[^\r\n]{0,200}?"key": "(?:block_|run_|eval_|target_|global_b|max_seq|submission_plat)[^\r\n]*)'
)
#: Ranks begin a span together. A start much later is that of another attempt.
APART_S = 60
SPANS = {"block": "train_s", "eval": "evaluation_s", "run": "wall_s"}


class MlPerf:
    framework = "mlperf"

    def __init__(self) -> None:
        #: The time and the step at which each kind of span began.
        self._open: dict[str, tuple[float, int]] = {}
        self._values: dict[str, Any] = {}
        #: Of the evaluations inside the open block.
        self._evaluation_s = 0.0

    def first_in(self, block: bytes) -> int | None:
        found = block.find(b":::MLLOG {")
        return found if found >= 0 else None

    def read(self, block: bytes, log: Log, file: str) -> None:
        log.warm_up = 0
        for text in EVENT.findall(block):
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):  # Such as a cut line.
                self._take(JSON.raw_decode(text.decode())[0], log)

    def _take(self, event: dict[str, Any], log: Log) -> None:
        key = event["key"]
        metadata = event.get("metadata") or {}
        clock = event.get("time_ms", math.nan) / 1000
        kind, _, edge = key.partition("_")
        self._values[key] = event["value"]
        if key in FACTS and int(event["value"]) > 0:
            log.facts[FACTS[key]] = int(event["value"])
        elif key == "submission_platform":
            if accelerator := accelerator_in(re.sub(r"\dx", " ", event["value"])):
                log.facts["accelerator"] = accelerator
        elif edge == "start":
            if kind in self._open and clock - self._open[kind][0] > APART_S:
                self._open = {"run": self._open["run"]} if "run" in self._open and kind != "run" else {}
                self._evaluation_s = 0.0
                log.expect_restart()
            self._open.setdefault(kind, (clock, _step(metadata, log)))
        elif edge == "stop" and kind in self._open:
            began, first = self._open.pop(kind)
            seconds = clock - began
            if kind == "eval" and "block" in self._open:
                self._evaluation_s += seconds
            elif kind == "block":
                seconds -= self._evaluation_s
                self._evaluation_s = 0.0
            if not math.isnan(seconds):
                log.figures[SPANS[kind]] = log.figures.get(SPANS[kind], 0) + seconds
            if kind == "block":
                steps = _step(metadata, log) - first
                if steps > 0:
                    log.add(first + steps, None, clock, stated_s=seconds / steps, covers=steps)
            elif kind == "run":
                log.notes.append(self._ending(metadata.get("status")))

    def _ending(self, status: object) -> str:
        note = f"it ended in `{status}`"
        if quality := self._values.get("eval_accuracy"):
            note += f" at an eval_accuracy of {quality:.4g}"
        if target := self._values.get("target_accuracy"):
            note += f" (target {target:g})"
        return f"{note}."


def _step(metadata: dict[str, Any], log: Log) -> int:
    for key in ("step", "step_num"):
        if key in metadata:
            return int(metadata[key])
    return int(metadata.get("samples_count", 0)) // max(1, log.facts.get("batch_size", 1))
