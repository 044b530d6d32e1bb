"""Intervals for figures from different runs, between which the machine has drifted."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from evenbench.analysis.stats.intervals import t_quantile
from evenbench.records.results import Speedup
from evenbench.records.trials import Trial

#: The least that a run's time or memory is taken to wander from run to run, as a standard deviation.
DRIFT = 0.04
#: The same for a quality between 0 and 1.
QUALITY_DRIFT = 0.005


@dataclass(frozen=True)
class MachineNoise:
    """How the machine itself fared during a run."""

    probe_s: float | None = None
    #: The share of the cores that other programs took.
    load: float = 0.0

    @classmethod
    def during(cls, trials: Sequence[Trial], cores: int) -> MachineNoise:
        probes = [trial.probe_s for trial in trials if trial.probe_s]
        seconds = sum(trial.spent_s for trial in trials)
        load = sum((trial.other_load or 0) * trial.spent_s for trial in trials) / seconds if seconds > 1 else 0.0
        return cls(statistics.geometric_mean(probes) if probes else None, load / max(1, cores))

    def slowdown_since(self, earlier: MachineNoise) -> float:
        """Return the factor by which the machine, not the work, may have become slower."""
        probe = self.probe_s / earlier.probe_s if self.probe_s and earlier.probe_s else 1.0
        return max(1.0, probe, 1 + self.load - earlier.load)


def log_scatter(times: Sequence[float]) -> float:
    """Return the standard deviation of their logarithms, or 0 for fewer than two."""
    logs = [math.log(seconds) for seconds in times]
    return statistics.stdev(logs) if len(logs) > 1 else 0.0


def difference(old: Sequence[float], new: Sequence[float], level: float, drift: float) -> tuple[float, float, float]:
    """Return the means' difference with Welch's interval, widened by each run's own luck.

    Slow noise does not average out within a run. So a run's luck is taken to be as large as the scatter of its
    rounds, and at least `drift`.
    """
    variance = shakiness = 0.0
    for values in (old, new):
        mean = statistics.fmean(values)
        count = len(values)
        scatter = math.fsum((value - mean) ** 2 for value in values) / max(1, count - 1)
        estimated = scatter / count + (scatter if scatter > drift**2 else 0)
        variance += scatter / count + max(scatter, drift**2)
        shakiness += estimated**2 / max(1, count - 1)
    freedom = min(1e6, variance**2 / shakiness) if shakiness else 1e6
    half = t_quantile(freedom, level) * math.sqrt(variance)
    middle = statistics.fmean(new) - statistics.fmean(old)
    return middle, middle - half, middle + half


def ratio(old: Sequence[float], new: Sequence[float], level: float, drift: float = DRIFT) -> tuple[float, ...]:
    """Return new ÷ old, with its bounds."""
    before = [math.log(value) for value in old]
    after = [math.log(value) for value in new]
    return tuple(math.exp(min(power, 700)) for power in difference(before, after, level, drift))


def speedup(
    baseline: Sequence[float],
    times: Sequence[float],
    level: float,
    noise: tuple[MachineNoise, MachineNoise] | None = None,
    drift: float = DRIFT,
) -> Speedup:
    """Return the speed-up over a baseline from another run.

    `noise` is the baseline's and the other's, if both ran on one kind of machine.
    """
    value, low, high = ratio(times, baseline, level, drift)
    if min(len(baseline), len(times)) < 2:
        return Speedup(value=value, paired=False)
    if noise:
        low /= noise[0].slowdown_since(noise[1])
        high *= noise[1].slowdown_since(noise[0])
    return Speedup(value=value, low=low, high=high, paired=False, confidence=level)
