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
        #: A bar that began at 0, and its file. What is printed next tells whether it is an evaluation's.
        self._new_bar: deque[tuple[int, int, str]] = deque(maxlen=100_000)
        self._last_dict = b""
        self._last_clock = 0

    def first_in(self, block: bytes) -> int | None:
        found = TRAINING_DICT.search(block)
        return found.end() if found else None

    def read(self, block: bytes, log: Log, file: str) -> None:
        log.has_dates = False
        log.times_include_pauses = True
        for match in BAR_OR_DICT.finditer(block):
            if self._total is not None or (match[1] is None and not self._early):
                self._take(match, log, file)
                continue
            self._early.append(match)
            if TRAINING_DICT.match(match[0]):
                self._total = next((bar[2] for bar in reversed(self._early) if bar[2]), None)
                while self._early:
                    self._take(self._early.popleft(), log, file)

    def _take(self, match: re.Match[bytes], log: Log, file: str) -> None:
        if match[1] is not None and match[2] == self._total:
            step = int(match[1])
            clock = 3600 * int(match[3] or 0) + 60 * int(match[4]) + int(match[5])
            if step == 0:
                self._take_new_bar(log)
            if step == 0 or self._new_bar:
                self._new_bar.append((step, clock, file))
            else:
                self._take_bar(step, clock, file, log)
            return
        if match[0].startswith(b"{'eval_"):
            self._new_bar.clear()
        self._take_new_bar(log)
        if match[0].startswith(b"Saving"):
            log.pause()
        elif match[1] is None:
            self._take_dict(match[0], log)

    def _take_new_bar(self, log: Log) -> None:
        while self._new_bar:
            self._take_bar(*self._new_bar.popleft(), log)

    def _take_dict(self, text: bytes, log: Log) -> None:
        if text != self._last_dict:
            self._last_dict = text
            values = {name: number(pattern, text) for name, pattern in FIGURES.items()}
            log.figures |= {name: value for name, value in values.items() if math.isfinite(value)}
            seconds = number(EVALUATION_S, text)
            if seconds > 0:
                log.figures["evaluation_s"] = log.figures.get("evaluation_s", 0) + seconds
                log.pause(seconds)

    def _take_bar(self, step: int, clock: int, file: str, log: Log) -> None:
        # The bar of a resumed job may begin at its checkpoint's step.
        if step == 0 or clock == 0 < self._last_clock:
            log.expect_restart()
        elif step != log.newest:
            log.add(step, file, clock)
        self._last_clock = clock
