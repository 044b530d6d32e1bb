"""Reads a clock that is coarser than a log's lines, such as whole seconds for steps of 20 ms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenbench.logparse.steps import Log, Table

MINUTE_S = 60


@dataclass(frozen=True)
class TimedLines:
    table: Table
    #: The lines that follow a pause, and the pauses' seconds.
    pause_lines: NDArray[np.intp]
    pause_seconds: NDArray[np.float64]
    #: False where the clock does not tell the time since the line before.
    is_timed: NDArray[np.bool_]
    #: What the clock is rounded to, or 0.
    tick_s: float = 0
    #: If lines were joined, the steps between two of the log's own. A tick is placed no more exactly.
    doubt_steps: float = 0


def timed_lines(log: Log) -> TimedLines:
    """Return a log's lines. If many show the same time, join those from one tick of the clock to the next."""
    table = log.table()
    clock = table["clock"]
    lines, seconds = log.pauses()
    all_timed = np.ones(len(clock), dtype=bool)
    if len(clock) < 2 or not np.isnan(table["stated_s"]).all() or not (clock % 1 == 0).all():
        return TimedLines(table, lines, seconds, all_timed)
    tick_s = MINUTE_S if log.has_dates and (clock % MINUTE_S == 0).all() else 1
    starts = np.diff(table["attempt"], prepend=-1) > 0
    is_tick = ~starts & (np.diff(clock, prepend=0) != 0)
    if is_tick.sum() >= (~starts).sum() / 2:
        return TimedLines(table, lines, seconds, all_timed, tick_s)
    ends = np.append(starts[1:], True)
    kept = np.flatnonzero(starts | is_tick | ends)
    is_timed = is_tick[kept] & np.append(False, is_tick[kept][:-1])
    # A pause ends anywhere between two ticks, so the line after the next shares its fate.
    joined = np.searchsorted(kept, lines)
    following = np.minimum(joined + 1, len(kept) - 1)
    paused = np.union1d(joined, following)
    totals = np.bincount(joined, seconds, len(kept)).astype(float)
    doubt_steps = float(np.median(np.diff(table["step"])[~starts[1:]]))
    table = {name: column[kept] for name, column in table.items()}
    return TimedLines(table, paused, totals[paused], is_timed, tick_s, doubt_steps)
