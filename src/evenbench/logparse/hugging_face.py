"""The Hugging Face Trainer's console, whose progress bar is its only clock."""

from __future__ import annotations

import math
import re
from collections import deque

from evenbench.logparse.lines import NUMBER, number
from evenbench.logparse.steps import Log

TRAINING_DICT = re.compile(rb"\{'(?:loss|train_runtime)': ")
BAR_OR_DICT = re.compile(
    rb"\| (\d{1,12})/(\d+) \[(?:(\d{1,6}):)?(\d\d):(\d\d)<|\{'(?:loss|train_runtime|eval_\w+)': [^\r\n]{0,2000}"
    rb"|Saving model checkpoint to "
)
FIGURES = {"loss": re.compile(rb"'loss': '?" + NUMBER), "wall_s": re.compile(rb"'train_runtime': '?" + NUMBER)}
#: With several sets to evaluate on, the key holds the set's name.
EVALUATION_S = re.compile(rb"'eval_\w{0,100}runtime': '?" + NUMBER)


class TrainerConsole:
    framework = "transformers"

    def __init__(self) -> None:
        #: That of the training's bar, which is the one drawn last before a loss is printed.
        self._total: bytes | None = None
        self._early: deque[re.Match[bytes]] = deque(maxlen=100_000)
        self._last_dict = b""
        self._last_clock = 0

    def first_in(self, block: bytes) -> int | None:
        found = TRAINING_DICT.search(block)
        return found.end() if found else None

    def read(self, block: bytes, log: Log, file: str) -> None:
        log.has_dates = False
        log.times_include_pauses = True
        for match in BAR_OR_DICT.finditer(block):
            if match[0].startswith(b"Saving"):
                log.pause()
            elif match[1] is None:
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
            values = {name: number(pattern, text) for name, pattern in FIGURES.items()}
            log.figures |= {name: value for name, value in values.items() if math.isfinite(value)}
            seconds = number(EVALUATION_S, text)
            if seconds > 0:
                log.figures["evaluation_s"] = log.figures.get("evaluation_s", 0) + seconds
                log.pause(seconds)

    def _take_bar(self, bar: re.Match[bytes], log: Log, file: str) -> None:
        step = int(bar[1])
        clock = 3600 * int(bar[3] or 0) + 60 * int(bar[4]) + int(bar[5])
        # The bar of a resumed job may begin at its checkpoint's step.
        if step == 0 or clock == 0 < self._last_clock:
            log.expect_restart()
        elif step != log.newest:
            log.add(step, file, clock)
        self._last_clock = clock
