"""Two contenders' times, paired by the rounds that they share."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

from evenbench.analysis.stats import intervals
from evenbench.records.results import Speedup

#: The chance of taking parents for the cause of what is only their children's scatter.
PARENT_TEST_LEVEL = 0.1
#: Among few parents that test misses much, so siblings are always taken to be correlated by this much.
SIBLING_CORRELATION = 0.3


@dataclass(frozen=True)
class RoundTimes:
    """One contender's time in each round that counts, by the round's number."""

    seconds: dict[int, float] = field(default_factory=dict)
    #: The process that it was forked from, in those rounds in which it was.
    parents: dict[int, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.seconds)

    @property
    def values(self) -> list[float]:
        return list(self.seconds.values())

    def scaled(self, factor: float) -> RoundTimes:
        return RoundTimes({number: factor * seconds for number, seconds in self.seconds.items()}, self.parents)


@dataclass(frozen=True)
class Pair:
    """The logarithm of a contender's speed-up over another in each shared round, grouped by their parents."""

    families: list[list[float]]

    @classmethod
    def of(cls, baseline: RoundTimes, times: RoundTimes, most_rounds: int | None = None) -> Pair:
        families: list[list[float]] = []
        last_parents: set[str] = set()
        for number in sorted(baseline.seconds.keys() & times.seconds.keys())[:most_rounds]:
            parents = {each.parents[number] for each in (baseline, times) if number in each.parents}
            if not parents & last_parents:
                families.append([])
            families[-1].append(math.log(baseline.seconds[number] / times.seconds[number]))
            last_parents = parents
        return cls(families)

    @property
    def logs(self) -> list[float]:
        return [log for family in self.families for log in family]

    @property
    def rounds(self) -> int:
        return len(self.logs)

    @property
    def shows_parents(self) -> bool:
        """True if rounds from one parent are more alike than others, by an analysis of variance."""
        between_freedom = len(self.families) - 1
        within_freedom = self.rounds - len(self.families)
        if not within_freedom:
            return False
        if not between_freedom:  # A lone parent's luck can't be told from a speed-up.
            return True
        from scipy.special import fdtri

        mean = statistics.fmean(self.logs)
        between = sum(len(family) * (statistics.fmean(family) - mean) ** 2 for family in self.families)
        within = sum((log - mean) ** 2 for log in self.logs) - between
        limit = float(fdtri(between_freedom, within_freedom, 1 - PARENT_TEST_LEVEL))
        return between / between_freedom > limit * within / within_freedom

    @property
    def independent_logs(self) -> list[float]:
        """Each parent's mean where its rounds share its luck. Otherwise each round's, spread by the design effect."""
        if self.shows_parents or self.rounds == len(self.families):
            return list(map(statistics.fmean, self.families))
        siblings = sum(len(family) ** 2 for family in self.families) / self.rounds - 1
        spread = math.sqrt(1 + SIBLING_CORRELATION * siblings)
        mean = statistics.fmean(self.logs)
        return [mean + spread * (log - mean) for log in self.logs]

    def speedup(self, contenders: int, adaptive: bool) -> Speedup | None:
        """Return the speed-up with its t interval, or None if they share no round."""
        level = intervals.confidence(contenders, adaptive, self.rounds)
        return intervals.speedup_from_logs(self.independent_logs, level) if self.families else None


def fastest_first(times: Mapping[str, RoundTimes]) -> list[str]:
    """Order the contenders. Some may have left the race, so each is held against the one with the most rounds."""
    reference = max(times.values(), key=lambda each: len(each.seconds))

    def slowness(name: str) -> float:
        logs = Pair.of(times[name], reference).logs
        return statistics.fmean(logs) if logs else math.inf

    return sorted(times, key=slowness)
