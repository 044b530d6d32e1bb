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
TOO_MANY_STEPS = f"it is over the limit of {MAX_STEPS:,} logged steps. Give a part of it"
#: A step that comes again this long after the newest one is no slow rank's echo.
RESTART_S = 5.0
#: `covers` is how many steps a line's `stated_s` is the mean of, where the log says. Rates are per device.
COLUMNS = ("step", "attempt", "clock", "stated_s", "covers", "loss", "tflops", "mfu", "tokens_per_s", "batch_size")
Table = dict[str, NDArray[np.float64]]
#: A job that is resumed with other values of these takes another time for a step.
SETUP = ("devices", "accelerator", "precision", "batch_size", "sequence_length", "tokens_per_step")


@dataclass
class Pause:
    """The evaluations and saves since the last line."""

    after_step: int
    #: NaN if the log does not tell.
    seconds: float = 0.0
    #: When training went on after `after_step`. `seconds` are then those of later pauses.
    resumed: float | None = None
    #: The date of its newest message.
    clock: float = math.nan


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
    #: Whether its clock leaves out the time between some lines.
    has_gaps: bool = False
    #: How many steps each stated time is the trailing mean of.
    smoothing: int = 1
    #: The steps at each start that are left out by default.
    warm_up: int = 5
    #: Whether its times are known to take in evaluations and saves.
    times_include_pauses: bool = False
    #: Whether a stated time is that of the line's own step, and not the mean since the line before.
    is_sampled: bool = False
    restarts: int = 0
    #: The first attempt with the job's last setup. Earlier ones give no step time.
    first_attempt: int = 0
    #: The newest step, or -1 after a sign of a new start, when any step may be news.
    newest: int = -1
    _last: tuple[int, float, object] | None = None
    _first_steps: list[int] = field(default_factory=list)
    _values: array[float] = field(default_factory=lambda: array("d"))
    _pause: Pause | None = None
    #: Pairs of a line's index and the seconds of the pauses before it.
    _pauses: array[float] = field(default_factory=lambda: array("d"))

    def expect_restart(self) -> None:
        self.newest = -1

    def resume_with(self, facts: dict[str, Any]) -> None:
        """Take what the newest attempt says of itself."""
        changed = {key: facts[key] for key in SETUP if key in facts and self.facts.get(key, facts[key]) != facts[key]}
        if changed:
            changes = ", ".join(f"{key}={value} for {self.facts[key]}" for key, value in changed.items())
            self.notes.append(f"it was resumed with {changes}, so only the steps from there on are timed.")
            self.facts |= changed
            self.first_attempt = self.restarts

    def pause(self, seconds: float = math.nan, after_step: int | None = None, clock: float = math.nan) -> None:
        """Note an evaluation or a save, by default after the newest step. 0 seconds say that there may be one."""
        if not self._last or (after_step is not None and after_step < self._last[0]):
            return
        pause = self._pause or Pause(self._last[0] if after_step is None else after_step)
        is_echo = clock - seconds < pause.clock
        if not is_echo:
            pause.seconds += seconds
            pause.clock = clock
        self._pause = pause

    def pause_until(self, after_step: int, clock: float) -> None:
        """Note that the pauses after a step ended at this date."""
        if self._last and after_step >= self._last[0]:
            self._pause = Pause(after_step, resumed=clock)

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
                self._pause = None
            elif step <= last_step:
                self.newest = last_step
                return
            elif self._pause and step > self._pause.after_step:
                seconds = self._pause.seconds
                if self._pause.resumed is not None:
                    step_s = (clock - self._pause.resumed - seconds) / (step - self._pause.after_step)
                    seconds = clock - last_clock - step_s * (step - last_step)
                self._pauses.extend((self.count, seconds))
                self._pause = None
        if len(self._values) >= MAX_STEPS * len(COLUMNS):
            raise InputError(TOO_MANY_STEPS)
        if len(self._first_steps) <= self.restarts:
            self._first_steps.append(step)
        self.newest = step
        self._last = (step, clock, source)
        self._values.extend((step, self.restarts, clock, *[values.get(name, math.nan) for name in COLUMNS[3:]]))

    @property
    def count(self) -> int:
        return len(self._values) // len(COLUMNS)

    @property
    def has_times(self) -> bool:
        table = self.table()
        return bool(np.isfinite(table["stated_s"]).any() or np.isfinite(table["clock"]).sum() > 1)

    def pauses(self) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return the lines that follow a pause, and the pauses' seconds."""
        lines, seconds = np.frombuffer(self._pauses).reshape(-1, 2).T
        return lines.astype(np.intp), seconds

    def table(self) -> Table:
        return dict(zip(COLUMNS, np.frombuffer(self._values).reshape(-1, len(COLUMNS)).T, strict=True))
