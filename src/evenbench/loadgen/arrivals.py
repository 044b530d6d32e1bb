"""When an open loop's requests are due."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import NDArray

#: One row per request: seconds from the start, and its input and output tokens, where 0 leaves the load's own.
Schedule = NDArray[np.float64]


def at_rate(rate: float, count: int, pattern: Literal["poisson", "constant"], seed: int) -> Schedule:
    """Schedule `count` requests at a mean rate.

    A Poisson process is drawn given its count, so that a short load offers the rate that it is said to.
    """
    schedule = np.zeros((count, 3))
    if pattern == "constant":
        schedule[:, 0] = np.arange(1, count + 1) / rate
    else:
        moments = np.cumsum(np.random.default_rng(seed).exponential(size=count))
        schedule[:, 0] = moments / moments[-1] * count / rate
    return schedule


def of_trace(trace: Schedule, rate: float | None, count: int, duration_s: float | None) -> Schedule:
    """Schedule a trace's requests. Given a rate, the trace is sped up or slowed to have that mean."""
    schedule = trace.copy()
    if rate and schedule[-1, 0] > 0:
        schedule[:, 0] *= len(schedule) / rate / schedule[-1, 0]
    schedule = schedule[:count]
    return schedule[schedule[:, 0] <= duration_s] if duration_s else schedule
