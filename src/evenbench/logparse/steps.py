"""A job's steps as its log tells them, with each rank's echo dropped and each restart noticed."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.errors import InputError

MAX_STEPS = 3_000_000
#: A step that comes again this long after the newest one is no slow rank's echo.
RESTART_S = 5.0
#: `covers` is how many steps a line's `stated_s` is the mean of, where the log says. Rates are per device.
COLUMNS = ("step", "attempt", "clock", "stated_s", "covers", "loss", "tflops", "mfu", "tokens_per_s", "batch_size")
Table = dict[str, NDArray[np.float64]]


@dataclass
class Log:
    framework: str = ""
    #: What it says of the job, by the names of `analyze`'s flags and of Megatron's settings.
    facts: dict[str, Any] = field(default_factory=dict)
    #: Whole-job figures that it states, by the names of their metrics.
    figures: dict[str, float] = field(default_factory=dict)
    #: The first start and the last end of each step's checkpoint, and lengths that it states.
    save_starts: dict[int, float] = field(default_factory=dict)
    save_ends: dict[int, float] = field(default_factory=dict)
    save_seconds: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: False if its clock starts again with the job.
    has_dates: bool = True
    #: How many steps each stated time is the trailing mean of.
    smoothing: int = 1
    #: The steps at each start that are left out by default.
    warm_up: int = 5
    restarts: int = 0
    #: The newest step, or -1 after a sign of a new start, when any step may be news.
    newest: int = -1
    _last: tuple[int, float, object] | None = None
    _first_steps: list[int] = field(default_factory=list)
    _values: array[float] = field(default_factory=lambda: array("d"))

    def expect_restart(self) -> None:
        self.newest = -1

    def add(self, step: int, source: object, clock: float = math.nan, **values: float) -> None:
        """Record a step, unless it is another rank's echo. `source` tells ranks, pods and files apart."""
        if self._last:
            last_step, last_clock, last_source = self._last
            is_dated = self.has_dates and not math.isnan(clock - last_clock)
            is_announced = self.newest < 0 and not (is_dated and clock <= last_clock)
            if step > last_step:
                is_restart = is_announced
            elif is_dated:
                is_restart = is_announced or clock > last_clock + RESTART_S
            else:
                # Ranks that print without a prefix may be a step apart.
                went_back = source == last_source and (is_announced or step < last_step - 1)
                # Another rank's file begins at the same step as this one did.
                is_restart = went_back or (is_announced and step not in self._first_steps)
            if is_restart:
                self.restarts += 1
            elif step <= last_step:
                self.newest = last_step
                return
        if len(self._values) >= MAX_STEPS * len(COLUMNS):
            raise InputError(f"it is over the limit of {MAX_STEPS:,} logged steps. Give a part of it")
        if len(self._first_steps) <= self.restarts:
            self._first_steps.append(step)
        self.newest = step
        self._last = (step, clock, source)
        self._values.extend((step, self.restarts, clock, *[values.get(name, math.nan) for name in COLUMNS[3:]]))

    @property
    def count(self) -> int:
        return len(self._values) // len(COLUMNS)

    def table(self) -> Table:
        return dict(zip(COLUMNS, np.frombuffer(self._values).reshape(-1, len(COLUMNS)).T, strict=True))
