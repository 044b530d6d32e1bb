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
SPANS = {"block": "train_s", "eval": "evaluation_s", "run": "wall_s"}


class MlPerf:
    framework = "mlperf"

    def __init__(self) -> None:
        #: The time and the step at which each kind of span began.
        self._open: dict[str, tuple[float, int]] = {}
        self._values: dict[str, Any] = {}

    def first_in(self, block: bytes) -> int | None:
        return found if (found := block.find(b":::MLLOG {")) >= 0 else None

    def read(self, block: bytes, log: Log, file: str) -> None:
        log.warm_up = 0
        for text in EVENT.findall(block):
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):  # Such as a cut line.
                self._take(JSON.raw_decode(text.decode())[0], log)

    def _take(self, event: dict[str, Any], log: Log) -> None:
        key, about, clock = event["key"], event.get("metadata") or {}, event.get("time_ms", math.nan) / 1000
        kind, _, edge = key.partition("_")
        self._values[key] = event["value"]
        if key in FACTS and int(event["value"]) > 0:
            log.facts[FACTS[key]] = int(event["value"])
        elif key == "submission_platform" and (accelerator := accelerator_in(re.sub(r"\dx", " ", event["value"]))):
            log.facts["accelerator"] = accelerator
        elif edge == "start":
            self._open.setdefault(kind, (clock, _step(about, log)))
        elif edge == "stop" and kind in self._open:
            began, first = self._open.pop(kind)
            if not math.isnan(clock - began):
                log.figures[SPANS[kind]] = log.figures.get(SPANS[kind], 0) + clock - began
            if kind == "block" and (steps := _step(about, log) - first) > 0:
                log.add(first + steps, None, clock, stated_s=(clock - began) / steps, covers=steps)
            elif kind == "run":
                quality, target = (self._values.get(name) for name in ("eval_accuracy", "target_accuracy"))
                ending = f"it ended in `{about.get('status')}`" + (
                    f" at an eval_accuracy of {quality:.4g}" if quality else ""
                )
                log.notes.append(ending + (f" (target {target:g})." if target else "."))


def _step(about: dict[str, Any], log: Log) -> int:
    if "step" in about or "step_num" in about:
        return int(about["step" if "step" in about else "step_num"])
    return int(about.get("samples_count", 0)) // max(1, log.facts.get("batch_size", 1))
