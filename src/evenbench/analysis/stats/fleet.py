"""Hold each of many like machines against all the others.

Two runs can't show how much sound machines differ, so `welch` assumes a generous drift. A fleet shows it.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from evenbench.analysis.stats.intervals import t_quantile
from evenbench.records.results import Speedup

#: Fewer say too little about their spread.
FEWEST_MEMBERS = 16
#: The variance of a median, in those of a mean.
MEDIAN = math.pi / 2
#: A normal distribution's standard deviation in median absolute deviations, and what one such deviation is worth in
#: degrees of freedom (Rousseeuw and Croux, 1993).
SD_PER_MAD = 1.4826
MAD_EFFICIENCY = 0.37
#: A member further out than so many deviations is left out of the spread.
OUTLYING = 4.0
#: From so many rounds on, every member's slowest is left out, as a disturbance only ever adds time.
FEWEST_TO_TRIM = 4


def speedups(fleet: Sequence[Sequence[float]], level: float, slowest_of: int = 1) -> list[Speedup]:
    """Return each member's speed over the fleet's median, from its times in each round.

    The interval is how far a sound member may lie from that median: by its make, its place and its luck together.
    `slowest_of` counts the devices that a member waits for.
    """
    means, variances = zip(*map(_mean_log, fleet), strict=True)
    middle = statistics.median(means)
    variance = _spread([mean - middle for mean in means]) ** 2 * (1 + MEDIAN / len(fleet))
    usual_variance = statistics.median(variances)
    quantile = t_quantile(MAD_EFFICIENCY * (len(fleet) - 1), level) * _longer_tail(slowest_of, level)
    found = []
    for times, mean, its_variance in zip(fleet, means, variances, strict=True):
        speedup = Speedup(value=math.exp(middle - mean), paired=False)
        if len(times) > 1:
            # The spread holds the usual scatter of rounds already. A member that scatters more gets that on top.
            half = quantile * math.sqrt(variance + max(0.0, its_variance - usual_variance))
            factor = math.exp(min(half, 100))
            speedup.low, speedup.high, speedup.confidence = speedup.value / factor, speedup.value * factor, level
        found.append(speedup)
    return found


def _longer_tail(devices: int, level: float) -> float:
    """Return how much further than a normal distribution the slowest of several devices strays, for one spread."""
    normal = statistics.NormalDist()
    middle, one_deviation, far = (
        normal.inv_cdf(share ** (1 / devices)) for share in (0.5, normal.cdf(1), (1 + level) / 2)
    )
    return (far - middle) / (one_deviation - middle) / normal.inv_cdf((1 + level) / 2)


def _mean_log(times: Sequence[float]) -> tuple[float, float]:
    """Return the mean of their logarithms, and that mean's variance."""
    logs = sorted(map(math.log, times))
    if len(logs) >= FEWEST_TO_TRIM:
        logs.pop()
    mean = statistics.fmean(logs)
    return mean, sum((log - mean) ** 2 for log in logs) / max(1, len(logs) - 1) / len(logs)


def _spread(gaps: list[float]) -> float:
    """Estimate the standard deviation of the sound members, which a few faulty ones must not raise.

    Times trail off further on the slow side, where members are named, so that side's own spread counts if it is wider.
    """
    robust = SD_PER_MAD * statistics.median(map(abs, gaps))
    slow_side = [gap**2 for gap in gaps if 0 < gap <= OUTLYING * robust]
    return max(robust, math.sqrt(statistics.fmean(slow_side))) if slow_side else robust
