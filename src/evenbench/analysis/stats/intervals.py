"""Intervals and verdicts. The unit of evidence is the round, since one process's steps share its luck."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

from evenbench.records.results import Metric, Source, Speedup, Verdict

#: Raised whenever the same trials could give another verdict.
METHOD = 5
#: The round counts at which an adaptive run may stop.
LOOKS = (3, 5, 8, 12, 20, 30, 45, 70, 110, 170)
#: The looks up to this one use most of the error rate, so those after it are stricter.
LAST_EARLY_LOOK = 20


def confidence(contenders: int, adaptive: bool, rounds: int = 0) -> float:
    """Return the level for one interval that leaves about 95% over all looks and all contenders."""
    per_look = 0.01 if rounds <= LAST_EARLY_LOOK else 0.002
    return 1 - (per_look if adaptive else 0.05) / max(1, contenders - 1)


@lru_cache(maxsize=1024)
def t_quantile(freedom: float, level: float) -> float:
    from scipy.special import stdtrit  # A third of a second, which a run should not wait for before its first trial.

    return float(stdtrit(freedom, (1 + level) / 2))


def t_interval(values: Sequence[float], level: float) -> tuple[float, float, float]:
    """Return the mean and its bounds, which are infinite for one value."""
    mean = statistics.fmean(values)
    count = len(values)
    if count < 2:
        return mean, -math.inf, math.inf
    variance = sum((value - mean) ** 2 for value in values) / (count - 1)
    half = t_quantile(count - 1, level) * math.sqrt(variance / count)
    return mean, mean - half, mean + half


def speedup(baseline_times: Sequence[float], times: Sequence[float], level: float) -> Speedup:
    """Return the speed-up over the baseline, with a paired t interval on the rounds' log ratios."""
    logs = [math.log(baseline_s / seconds) for baseline_s, seconds in zip(baseline_times, times, strict=True)]
    return speedup_from_logs(logs, level)


def speedup_from_logs(logs: Sequence[float], level: float) -> Speedup:
    value, low, high = map(_exp, t_interval(logs, level))
    return Speedup(value=value, low=low, high=high, confidence=level) if len(logs) > 1 else Speedup(value=value)


def verdict(ratio: Speedup, margin: float) -> Verdict:
    if ratio.low is None or ratio.high is None:
        return "unknown"
    below, above = 1 / (1 + margin), 1 + margin
    # A tie needs the whole interval inside the margin. One that merely holds 1 shows too few rounds.
    if below <= ratio.low and ratio.high <= above:
        return "tie"
    if ratio.low > 1 and ratio.value > above:
        return "faster"
    return "slower" if ratio.high < 1 and ratio.value < below else "unknown"


def summarise(values: Sequence[float], source: Source = "measured", positive: bool = True) -> Metric:
    """Return a mean with its 95% interval. Times and sizes take the geometric one, whose ratios are the speed-ups."""
    if len(values) == 1:
        return Metric(value=values[0], source=source)
    if positive and min(values) > 0:
        value, low, high = map(_exp, t_interval([math.log(value) for value in values], 0.95))
    else:
        value, low, high = t_interval(values, 0.95)
        low = max(low, 0.0) if positive else low
    return Metric(value=value, low=low, high=high, n=len(values), sd=statistics.stdev(values), source=source)


def _exp(power: float) -> float:
    return math.exp(min(power, 700))
