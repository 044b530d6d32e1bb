"""Percentiles of the times of single calls."""

from __future__ import annotations

import math
import statistics

import numpy as np

from evenbench.analysis.stats.intervals import t_quantile
from evenbench.records.results import Metric
from evenbench.records.trials import Trial
from evenbench.shapes.steps.step_times import undisturbed


def calls_needed(percentile: int) -> int:
    """Return the fewest calls of which, with 97.5% confidence, at least one is slower than the true percentile."""
    return math.ceil(math.log(0.025) / math.log(percentile / 100))


def calls_in(trials: list[Trial]) -> list[list[float]]:
    """Return each trial's undisturbed calls, after its warm-up."""
    loops = [trial.loop for trial in trials if trial.loop]
    times = [[each for leg in undisturbed(loop.turns or loop.stretches) for each in leg.call_s] for loop in loops]
    return list(filter(None, times))


def latency_at(percentile: int, by_trial: list[list[float]]) -> Metric | None:
    calls = np.array([each for trial in by_trial for each in trial])
    if len(calls) < calls_needed(percentile):
        return None
    share = percentile / 100
    metric = Metric(value=float(np.quantile(calls, share)), n=len(calls))
    if len(by_trial) < 2:
        return metric
    # Woodruff's interval. One process's calls are alike, so the share below the value is judged by trial.
    surplus = [sum(each <= metric.value for each in trial) - share * len(trial) for trial in by_trial]
    by_trials = statistics.stdev(surplus) * math.sqrt(len(by_trial)) / len(calls) * t_quantile(len(by_trial) - 1, 0.95)
    half_width = max(by_trials, 1.96 * math.sqrt(share * (1 - share) / len(calls)))
    if half_width < min(share, 1 - share):
        metric.low, metric.high = map(float, np.quantile(calls, [share - half_width, share + half_width]))
    return metric
