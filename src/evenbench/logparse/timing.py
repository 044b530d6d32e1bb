"""A log's step time, stalls, restarts and checkpoints."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenbench.errors import InputError
from evenbench.logparse.steps import Log
from evenbench.logparse.ticks import timed_lines
from evenbench.records.imported import Imported
from evenbench.util.units import count_of, format_seconds

#: A step has stalled if it took this many times the median.
STALL = 2.0
#: Lines that follow a pause hold some of it if they take this many times the others.
SLOWED = 1.05
#: The share of a step time by which a coarse clock may be off.
MAX_DOUBT = 0.05
PARTS = 4
CURVE_POINTS = 200
NAMED_STALLS = 5
Column = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class StepRange:
    first: int | None = None
    last: int | None = None


class Timing:
    """Works out the time of each logged step, and which steps count.

    Each line of the log stands for the steps since the line before.
    """

    def __init__(self, log: Log, step_range: StepRange | None) -> None:
        self._lines = timed_lines(log)
        table = self._lines.table
        self._log = log
        self.table = table
        step = table["step"]
        self._starts = np.diff(table["attempt"], prepend=-1) > 0
        since = np.diff(step, prepend=0)
        usual = 1 if self._starts.all() else self._lines.doubt_steps or np.median(since[~self._starts])
        since = np.where(self._starts, np.clip(step, 1, usual), since)
        self.steps = np.where(np.isnan(table["covers"]), since, table["covers"])
        self._clocked = np.where(self._starts, np.nan, np.diff(table["clock"], prepend=np.nan) / self.steps)
        self._clocked[~self._lines.is_timed] = np.nan
        self._is_stated = not np.isnan(table["stated_s"]).all()
        self._with_pauses = table["stated_s"] if self._is_stated else self._clocked
        self.step_s = self._with_pauses
        if not (self.step_s > 0).any():
            raise InputError(self._too_coarse() if self._lines.doubt_steps else self._without_times())
        # A step that a later attempt did again was lost.
        self._is_kept = step < np.append(np.minimum.accumulate(step[::-1])[::-1][1:], np.inf)
        age = np.arange(len(step)) - np.maximum.accumulate(np.where(self._starts, np.arange(len(step)), 0))
        is_last_setup = table["attempt"] >= log.first_attempt
        warm_up = min(log.warm_up, (age[is_last_setup].max() + 1) // 2)
        self._is_warm = (self.step_s >= 0) & is_last_setup & (age >= warm_up)
        self._holds_pause = self._take_out_pauses()
        self.chosen = self._is_warm & self._is_kept
        if step_range:
            last = math.inf if step_range.last is None else step_range.last
            is_inside = (step - self.steps + 1 >= (step_range.first or 0)) & (step <= last)
            is_cold = (table["attempt"] > 0) & (age < min(log.warm_up, log.smoothing))
            self.chosen = (self._with_pauses >= 0) & is_last_setup & self._is_kept & is_inside & ~is_cold
        self._left_out = int((self.chosen & self._holds_pause).sum())
        self.chosen &= ~self._holds_pause
        if not self.step_s[self.chosen].any():
            if self._left_out:
                raise InputError(
                    "each of its times in the range includes an evaluation or a save of unknown length, so it gives "
                    "no step time. Log steps more often than those, or log each step's own time"
                )
            raise InputError(
                f"no timed step lies in the range. It has steps {step.min():.0f} to {step.max():.0f}, in "
                f"{count_of(len(step), 'line')}. Give --steps A:B within them"
            )
        self._step_range = step_range
        if self._doubt() > MAX_DOUBT:
            raise InputError(self._too_coarse())

    def _doubt(self) -> float:
        """Return the share by which joined lines, or a clock in minutes, may put the step time off."""
        steps = self.steps[self.chosen].sum()
        if self._lines.doubt_steps:
            return float(self._lines.doubt_steps / steps)
        return float(self._lines.tick_s / (steps * self.mean(self.step_s))) if self._lines.tick_s > 1 else 0

    def _too_coarse(self) -> str:
        unit = "minutes" if self._lines.tick_s > 1 else "seconds"
        return (
            f"its clock is in whole {unit}, and the range has too few of them to give a step time within "
            f"{MAX_DOUBT:.0%}. Give more steps, or log a finer time"
        )

    def _take_out_pauses(self) -> Mask:
        """Take evaluations and saves of a known length out of `step_s`. Return the lines that still hold one."""
        lines, seconds = self._lines.pause_lines, self._lines.pause_seconds
        holds_pause = np.zeros(len(self.step_s), dtype=bool)
        if not len(lines):
            return holds_pause
        if self._log.times_include_pauses:
            self.step_s = self.step_s.copy()
            self.step_s[lines] -= np.maximum(seconds, 0) / self.steps[lines]
            holds_pause[lines] = ~(self.step_s[lines] >= 0)
        # An unannounced save may follow an evaluation, and a program's timer may or may not stop for either.
        follows_pause = np.zeros_like(holds_pause)
        follows_pause[lines] = True
        others = self._is_warm & ~follows_pause
        usual = self.mean(self.step_s, others) if self._lines.tick_s else self.median(self.step_s, others)
        if self.mean(self.step_s, self._is_warm & follows_pause & ~holds_pause) > SLOWED * usual:
            return follows_pause
        return holds_pause

    def median(self, values: Column, chosen: Mask | None = None) -> float:
        chosen = (self.chosen if chosen is None else chosen) & np.isfinite(values)
        return float(np.median(values[chosen])) if chosen.any() else math.nan

    def mean(self, values: Column, chosen: Mask | None = None) -> float:
        chosen = (self.chosen if chosen is None else chosen) & np.isfinite(values)
        return float(np.average(values[chosen], weights=self.steps[chosen])) if chosen.any() else math.nan

    def fill(self, record: Imported) -> None:
        step = self.table["step"]
        chosen = self.chosen
        first, last = int((step - self.steps + 1)[chosen][0]), int(step[chosen][-1])
        metrics = record.reported if self._is_stated else record.derived
        metrics["step_s"] = self.mean(self.step_s)
        origin = "as it states them" if self._is_stated else "from its clock"
        record.method = f"Times are the mean of steps {first:,} to {last:,}, {origin}."
        if self._left_out:
            record.method += f" That leaves out {count_of(self._left_out, 'line')} with an evaluation or a save."
        if self._step_range and self._step_range.last is not None and self._step_range.last > step.max():
            record.warnings.append(
                f"it ends at step {step.max():.0f}, before the {self._step_range.last} that was asked for."
            )
        # A trailing mean hides how steps scatter, and smears a stall over several.
        is_smoothed = self._log.smoothing > 1 and bool(np.isfinite(self._clocked).any())
        single = self._clocked if is_smoothed else self.step_s
        if len(self._lines.pause_lines):
            single = np.where(self._holds_pause, np.nan, single)
            if is_smoothed:  # The clock runs on where the stated timer stops.
                single[self._lines.pause_lines] = np.nan
        figures = {
            "steps": self.steps[chosen].sum(),
            "first_logged_step": (step - self.steps + 1)[0],
            "last_logged_step": step[-1],
        }
        known = single[chosen & np.isfinite(single)]
        if len(known) and not self._lines.doubt_steps:  # Joined lines hide how single steps scatter.
            figures |= {
                "step_median_s": np.median(known),
                "step_sd_s": known.std(ddof=1) if len(known) > 1 else math.nan,
            }
        if is_smoothed:
            figures["clock_step_s"] = self.mean(self._clocked)
        figures |= self._lost_time(single, is_smoothed, record) | self._saves(record)
        record.derived |= {name: float(value) for name, value in figures.items() if math.isfinite(value)}
        parts = np.array_split(np.flatnonzero(chosen), min(PARTS, int(chosen.sum())))
        record.times = [max(1e-9, float(np.average(self.step_s[part], weights=self.steps[part]))) for part in parts]
        shown = np.flatnonzero(self._is_kept & np.isfinite(single))
        if len(shown):
            slowest = (part[single[part].argmax()] for part in np.array_split(shown, min(CURVE_POINTS, len(shown))))
            record.curve = [(int(step[index]), float(single[index])) for index in slowest]

    def _lost_time(self, single: Column, is_smoothed: bool, record: Imported) -> dict[str, float]:
        """Count stalls, restarts and goodput over the whole log after its first warm-up, whatever the range."""
        table = self.table
        is_warm = self._is_warm & np.isfinite(single)
        if is_warm.sum() < 3:  # Too few for a median to show a stall.
            return {"restarts": self._log.restarts}
        median = float(np.median(single[is_warm]))
        seconds = self._seconds(single, median)
        least_excess_s = 2 * self._lines.tick_s
        excess = np.where(is_warm, seconds - median * self.steps, 0)
        stalled = np.flatnonzero(is_warm & (single > STALL * median) & (excess > least_excess_s))
        figures = {"stalls": len(stalled), "stall_s": excess[stalled].sum(), "restarts": self._log.restarts}
        if len(stalled):
            worst = sorted(stalled[np.argsort(-excess[stalled])[:NAMED_STALLS]])
            named = ", ".join(f"{table['step'][index]:.0f} ({format_seconds(seconds[index])})" for index in worst)
            effect = f"{self.chosen[stalled].sum()} of them lie in the range"
            if is_smoothed:
                effect = "That is by its timestamps; the times that it states may leave stalls out"
            record.warnings.append(f"{count_of(len(stalled), 'step')} stalled, such as {named}. {effect}.")
        counted = np.arange(len(single)) >= np.argmax(is_warm)
        gaps = np.diff(table["clock"], prepend=np.nan)[self._starts & counted] if self._log.has_dates else [math.nan]
        spent = self._seconds(self._clocked if is_smoothed else self._with_pauses, median)
        elapsed = np.nansum(spent[counted & ~self._starts & (spent > 0)]) + np.nansum(spent[:1] * counted[:1])
        if self._log.restarts:
            figures["redone_steps"] = self.steps[~self._is_kept].sum()
            elapsed += np.sum(gaps)
            record.warnings.append(f"it restarted {count_of(self._log.restarts, 'time')}. Repeated steps count once.")
        if self._log.has_gaps:
            record.warnings.append("its clock resets at each epoch and hides the time between, so it has no goodput.")
        if self._log.has_dates:  # Some programs stop their step timer while they save. Dates may be a second off.
            elapsed = np.fmax(elapsed, table["clock"][-1] - table["clock"][max(0, int(np.argmax(is_warm)) - 1)] - 1)
        is_steady = is_warm.copy()
        is_steady[stalled] = False
        useful = np.where(is_steady, seconds, median * self.steps)[counted & self._is_kept].sum()
        # Dates would count the evaluations that a log states as lost time, which they are not.
        includes_evaluations = self._log.has_dates and "evaluation_s" in self._log.figures
        if elapsed > 0 and not includes_evaluations and not self._hides_pauses():
            figures["goodput_fraction"] = min(1.0, useful / elapsed)
        return figures

    def _seconds(self, step_s: Column, median: float) -> Column:
        """Return the time that each line stands for."""
        return step_s + median * (self.steps - 1) if self._log.is_sampled else step_s * self.steps

    def _hides_pauses(self) -> bool:
        """Tell whether it has pauses that neither its times nor its dates show."""
        log = self._log
        if log.has_gaps:
            return True
        is_dated = log.has_dates and np.isfinite(self.table["clock"]).any()
        return bool(len(log.pauses()[0])) and not (is_dated or log.times_include_pauses or self._holds_pause.any())

    def _saves(self, record: Imported) -> dict[str, float]:
        log = self._log
        spans = (log.save_ends[step] - began for step, began in log.save_starts.items() if step in log.save_ends)
        if unfinished := sorted(log.save_starts.keys() - log.save_ends.keys()):
            record.warnings.append(f"it began to save step {unfinished[-1]}, and never says that it finished.")
        times = [seconds for seconds in spans if seconds >= 0] or log.save_seconds
        if not times:
            return {}
        figures = {"checkpoints": len(times), "checkpoint_write_s": sum(times) / len(times)}
        return figures | {"checkpoint_write_min_s": min(times), "checkpoint_write_max_s": max(times)}

    def _without_times(self) -> str:
        step = self.table["step"]
        log = self._log
        has = f"It has steps {step.min():.0f} to {step.max():.0f}" if len(step) else "It has no whole step"
        if "loss" in log.figures:
            has += f", and a last loss of {log.figures['loss']:.4g}"
        has += "".join(f", and {note.rstrip('.')}" for note in log.notes)
        return f"it holds no times, so it gives no speed. {has}. Give a log with step times or timestamps"
