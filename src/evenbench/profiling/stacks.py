"""Samples the stack of the thread that trains, about once in a millisecond."""

from __future__ import annotations

import gc
import os
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, chain, repeat, starmap, takewhile, tee
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from evenbench import trial

INTERVAL_S = 0.001
#: Python code is interrupted this soon, or its time would be seen at the next call that frees the interpreter.
SWITCH_S = 0.00005


class Frame(NamedTuple):
    code: CodeType
    line: int


class Stack(NamedTuple):
    #: The outermost first.
    frames: tuple[Frame, ...]
    #: True inside a PyTorch model that is in `eval` mode.
    in_eval_mode: bool
    is_on_clock: bool


class StackSampler:
    def __init__(self, loop: trial.Loop, whole_job: bool) -> None:
        self._loop = loop
        self._whole_job = whole_job
        self._trainer = threading.get_ident()
        self._legs: list[dict[Stack, float]] = [defaultdict(float)]
        self._is_finished = False
        trial.before_pause.append(lambda: self._legs.append(defaultdict(float)))
        sys.setswitchinterval(SWITCH_S)
        threading.Thread(target=self._sample, daemon=True).start()

    def finish(self, legs: list[int]) -> dict[Stack, float]:
        """Return the seconds that each stack took in these legs."""
        self._is_finished = True
        total: dict[Stack, float] = defaultdict(float)
        for leg in legs:
            for stack, seconds in self._legs[leg].copy().items():
                total[stack] += seconds
        return total

    def _sample(self) -> None:
        dice = random.Random(0)  # At a fixed interval, a step of just that length would always be seen in one place.
        last = 0.0
        if hasattr(os, "sched_setaffinity"):  # On the trainer's only core it would run mostly when that one sleeps.
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
        while not self._is_finished:
            time.sleep(INTERVAL_S * dice.uniform(0.5, 1.5))
            leg, resumed_at, now = self._legs[-1], self._loop.resumed_at, time.perf_counter()
            if resumed_at is None:
                continue
            with _garbage_left_alone():
                stack = self._stack()
            if stack.is_on_clock or self._whole_job:
                leg[stack] += now - max(last, resumed_at)
            last = now

    def _stack(self) -> Stack:
        lines = _frames_and_lines(self._trainer)[::-1]
        is_on_clock = self._loop.clock_started is not None
        frames = tuple(Frame(frame.f_code, line or 0) for frame, line in lines)
        model_call = next((frame for frame, _ in lines if frame.f_code.co_name == "_call_impl"), None)
        in_eval_mode = model_call is not None and getattr(model_call.f_locals.get("self"), "training", True) is False
        return Stack(frames, in_eval_mode, is_on_clock)


@contextmanager
def _garbage_left_alone() -> Iterator[None]:
    """Before Python 3.12, reading a frame can start a collection. The thread may then free that frame, and crash."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def _frames_and_lines(thread: int) -> list[tuple[FrameType, int | None]]:
    """Read a thread's stack, the innermost frame first.

    These iterators do all their work inside the one call of `list`. During a loop in Python the thread could run on,
    and a call would be seen under a later line of its caller.
    """
    innermost = map(dict.get, starmap(sys._current_frames, [()]), [thread])
    outwards: Iterator[Any] = accumulate(chain(innermost, repeat("f_back")), getattr)  # type: ignore[arg-type]
    frames, again = tee(takewhile(bool, outwards))
    return list(zip(frames, map(attrgetter("f_lineno"), again)))
