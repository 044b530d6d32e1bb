"""The goodput to expect of a job that saves at intervals and fails at random."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, replace

from evenbench.records.timelines import Timeline


@dataclass(frozen=True)
class GoodputModel:
    step_s: float
    interval_steps: int
    stall_s: float
    #: How long after its stall a checkpoint is whole. Until then a failure falls back to the one before.
    lag_s: float
    #: Detection, restart and restore.
    down_s: float

    @classmethod
    def fit(cls, timelines: list[Timeline]) -> GoodputModel | None:
        """Take the times from measured runs. None without a checkpoint and a failure to go by."""
        saves = [save for timeline in timelines for save in timeline.saves if save.write_s]
        failures = sum(len(timeline.restored) for timeline in timelines)
        if not saves or not failures:
            return None
        return cls(
            step_s=statistics.fmean(timeline.step_s for timeline in timelines),
            interval_steps=math.gcd(*(save.step for save in saves)),
            stall_s=statistics.fmean(save.stall_s for save in saves),
            lag_s=statistics.fmean(max(0.0, (save.write_s or 0) - save.stall_s) for save in saves),
            down_s=sum(timeline.seconds("detection", "restart", "restore") for timeline in timelines) / failures,
        )

    def goodput(self, mtbf_s: float) -> float:
        """Follow Daly (2006): an interval is tried until it passes, and each failure costs the time down."""
        work_s = self.interval_steps * self.step_s
        exposure = min(700.0, (work_s + self.stall_s) / mtbf_s)
        failures = math.expm1(exposure) * math.exp(min(700.0 - exposure, self.lag_s / mtbf_s))
        return work_s / failures / (mtbf_s + self.down_s)

    def at_best_interval(self, mtbf_s: float) -> GoodputModel:
        fewest = max(1, math.ceil(self.lag_s / self.step_s))  # A save waits for the one before.
        counts = {math.ceil(fewest * 1.02**power) for power in range(1000)}
        return max((replace(self, interval_steps=count) for count in counts), key=lambda model: model.goodput(mtbf_s))
