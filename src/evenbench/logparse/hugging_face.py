"""The Hugging Face Trainer's console, whose progress bar is its only clock, and its trainer_state.json."""

from __future__ import annotations

import math
import re
from collections import deque
from typing import Any

from evenbench.logparse.lines import NUMBER, number, plausible
from evenbench.logparse.steps import Log

TRAINING_DICT = re.compile(rb"\{'(?:loss|train_runtime)': ")
BAR_OR_DICT = re.compile(
    rb"\| (\d{1,12})/(\d+) \[(?:(\d{1,6}):)?(\d\d):(\d\d)<|\{'(?:loss|train_runtime|eval_\w+)': [^\r\n]{0,2000}"
)
FIELDS = {
    name: re.compile(b"'%b': '?%b" % (name.encode(), NUMBER)) for name in ("loss", "eval_runtime", "train_runtime")
}


class TrainerConsole:
    framework = "transformers"

    def __init__(self) -> None:
        #: That of the training's bar, which is the one drawn last before a loss is printed.
        self._total: bytes | None = None
        self._early: deque[re.Match[bytes]] = deque(maxlen=100_000)
        self._last_dict = b""

    def first_in(self, block: bytes) -> int | None:
        found = TRAINING_DICT.search(block)
        return found.end() if found else None

    def read(self, block: bytes, log: Log, file: str) -> None:
        log.has_dates = False
        for match in BAR_OR_DICT.finditer(block):
            if match[1] is None:
                self._take_dict(match[0], log, file)
            elif self._total is None:
                self._early.append(match)
            elif match[2] == self._total:
                self._take_bar(match, log, file)

    def _take_dict(self, text: bytes, log: Log, file: str) -> None:
        if self._total is None and self._early and TRAINING_DICT.match(text):
            self._total = self._early[-1][2]
            for bar in self._early:
                if bar[2] == self._total:
                    self._take_bar(bar, log, file)
            self._early.clear()
        if text != self._last_dict:
            self._last_dict = text
            values = {name: number(pattern, text) for name, pattern in FIELDS.items()}
            _take_figures(values, log)

    def _take_bar(self, bar: re.Match[bytes], log: Log, file: str) -> None:
        step = int(bar[1])
        if step == 0:
            log.expect_restart()
        elif step != log.newest:
            clock = 3600 * int(bar[3] or 0) + 60 * int(bar[4]) + int(bar[5])
            log.add(step, file, clock - round(log.figures.get("evaluation_s", 0)))


def read_state(state: dict[str, Any], log: Log) -> None:
    log.framework = TrainerConsole.framework
    log.has_dates = False
    history = [entry for entry in state["log_history"] if {"loss", "train_runtime"} & entry.keys()]
    timed = [entry for entry in history if "train_runtime" in entry]
    for entry in state["log_history"]:
        _take_figures({name: plausible(entry[name]) for name in FIELDS if name in entry}, log)
    if len(timed) == 1:
        steps = int(timed[0]["step"])
        log.warm_up = 0
        log.add(steps, None, stated_s=timed[0]["train_runtime"] / steps, covers=steps)
        log.notes.append(
            "it has only the whole run's time, which includes evaluations and saves, and is too low after a resume."
        )
        return
    for entry in timed or history:
        log.add(int(entry["step"]), None, plausible(entry.get("train_runtime", math.nan)))


def _take_figures(values: dict[str, float], log: Log) -> None:
    names = {"loss": "loss", "train_runtime": "wall_s"}
    log.figures |= {names[name]: value for name, value in values.items() if name in names and math.isfinite(value)}
    if values.get("eval_runtime", 0) > 0:
        log.figures["evaluation_s"] = log.figures.get("evaluation_s", 0) + values["eval_runtime"]
