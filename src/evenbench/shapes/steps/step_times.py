"""One trial's step times: its steady steps, and its rare large costs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from evenbench.analysis.rules import LEAST_S
from evenbench.records.trials import Leg, Loop

#: A leg holds a stall if it took so many times its usual time longer, and by at least so many seconds.
STALLS = ((3.0, 0.05), (1.0, 0.5))
#: The usual time is the median over so many legs on either side.
NEIGHBOURS = 4
#: A trial counts with this many undisturbed legs, or with half of its legs if those are fewer.
FEWEST_LEGS = 3
LOSS_FACTOR = 3


def mean_step_s(legs: Sequence[Leg]) -> float:
    return max(sum(leg.seconds for leg in legs) / sum(leg.steps for leg in legs), LEAST_S)


def timed_legs(loop: Loop) -> list[Leg]:
    """Return its turns, or else what it ran uninterrupted after warming up."""
    return loop.turns or loop.stretches or loop.warm_up[-1:]


def undisturbed(legs: Sequence[Leg]) -> list[Leg]:
    return [leg for leg in legs if not leg.is_disturbed]


def explained_s(leg: Leg) -> float:
    """Return the most that other programs may have added to it. Threads that wait for each other multiply a loss."""
    return LOSS_FACTOR * leg.lost_s


def has_enough_left(loop: Loop) -> bool:
    legs = timed_legs(loop)
    return len(undisturbed(legs)) >= min(FEWEST_LEGS, len(legs) / 2)


def steady_step_s(loop: Loop) -> float:
    return StepTimes.of(loop).steady_s()


@dataclass(frozen=True)
class StepTimes:
    #: The legs that were undisturbed and held no stall.
    steady: list[Leg]
    #: Each stall's last step, and the seconds that it added. Those in untimed steps and disturbed legs are here too.
    stalls: list[tuple[int, float]]
    first_step: int
    last_step: int
    #: The steps of the whole job, where they are known.
    job_steps: int | None = None

    @classmethod
    def of(cls, loop: Loop) -> StepTimes:
        """Set a timing trial's stalls apart, if its round went by the job's steps."""
        if loop.is_whole is not None:
            return cls.with_stalls_apart(loop)
        return cls(undisturbed(timed_legs(loop)) or timed_legs(loop), [], 0, loop.steps)

    @classmethod
    def with_stalls_apart(cls, loop: Loop) -> StepTimes:
        legs = timed_legs(loop)
        calm = undisturbed(legs) or legs
        every = [*loop.stretches, *loop.turns] or legs
        steady, stalls = [], []
        position = 0
        for leg in every:
            while position < len(calm) - 1 and calm[position].end_step < leg.end_step:
                position += 1
            around = calm[max(0, position - NEIGHBOURS) : position + NEIGHBOURS + 1]
            usual_s = statistics.median_low(each.step_s for each in around)
            in_timed = _stall_s(leg.seconds - explained_s(leg), leg.steps * usual_s, leg.steps * usual_s)
            # What follows the first steps may still be warming up.
            before_s = 0.0 if leg is every[0] else leg.skipped_s - explained_s(leg)
            if extra_s := in_timed + _stall_s(before_s, leg.skipped * usual_s, leg.steps * usual_s):
                stalls.append((leg.end_step, extra_s))
            if leg is calm[position] and not in_timed:
                steady.append(leg)
        return cls(
            steady or list(calm), stalls, every[0].end_step - every[0].steps, every[-1].end_step, loop.total_steps
        )

    def steady_legs(self, until: float) -> list[Leg]:
        return [leg for leg in self.steady if leg.end_step <= until] or self.steady[:1]

    def steady_s(self, until: float = math.inf) -> float:
        return mean_step_s(self.steady_legs(until))

    def stalls_s(self, until: float = math.inf) -> float:
        """Return what the stalls add to each step."""
        steps = min(until, self.last_step) - self.first_step
        # A cost that recurs would have come again by now. This one, such as a second compilation, is paid once.
        if until == math.inf and self.stalls and self.stalls[-1][0] < self.last_step / 2:
            steps = max(steps, self.job_steps or 0)
        return sum(extra_s for step, extra_s in self.stalls if step <= until) / max(1, steps)

    def mean_s(self, until: float = math.inf) -> float:
        """Return the mean time of all its steps."""
        return self.steady_s(until) + self.stalls_s(until)


def _stall_s(seconds: float, usual_s: float, usual_leg_s: float) -> float:
    extra_s = seconds - usual_s
    return extra_s if any(extra_s > max(times * usual_leg_s, least_s) for times, least_s in STALLS) else 0.0
