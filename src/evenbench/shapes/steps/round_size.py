"""Divide the time between processes and turns, by what each costs and how much noise each brings."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from evenbench.analysis.stats import intervals
from evenbench.records.trials import Trial
from evenbench.shapes.steps.step_times import StepTimes
from evenbench.shapes.steps.whole_job import turn_logs

FEWEST_TURNS = 3
#: Where the budget allows, so that one slow turn does not make its round an outlier.
FEW_TURNS = 6
MOST_TURNS = 100
#: Assumed until it is measured: the variance of a log ratio, from one turn's noise and from the processes' luck.
USUAL_TURN_VARIANCE = 0.08**2
USUAL_LUCK_VARIANCE = 0.02**2
#: That assumption weighs as much as so many rounds.
ASSUMED_ROUNDS = 3


@dataclass(frozen=True)
class Noise:
    turn_variance: float = USUAL_TURN_VARIANCE
    luck_variance: float = USUAL_LUCK_VARIANCE

    @classmethod
    def of(cls, first: list[Trial], second: list[Trial]) -> Noise:
        """Measure it on two contenders' rounds."""
        rivals = {trial.round: trial.loop for trial in second}
        pairs = [(trial.loop, rivals.get(trial.round)) for trial in first]
        logs = [turn_logs(StepTimes.of(ours), StepTimes.of(theirs)) for ours, theirs in pairs if ours and theirs]
        rounds = [list(each.values()) for each in logs if len(each) > 1]
        if not rounds:
            return cls()
        turn = statistics.fmean(map(statistics.variance, rounds))
        if len(rounds) < 2:
            return cls(turn)
        between = statistics.variance(map(statistics.fmean, rounds))
        luck = max(0.0, between - statistics.fmean(turn / len(each) for each in rounds))
        freedom = len(rounds) - 1
        return cls(turn, (freedom * luck + ASSUMED_ROUNDS * USUAL_LUCK_VARIANCE) / (freedom + ASSUMED_ROUNDS))

    def best_turns(self, start_s: float, turn_s: float, seconds: float) -> int:
        """Return the turns of a round that give the narrowest interval if all rounds take so many seconds."""

        def width(turns: int) -> float:
            rounds = min(seconds / (start_s + turns * turn_s), intervals.LOOKS[-1])
            if rounds < intervals.LOOKS[0]:
                return math.inf
            level = intervals.confidence(2, adaptive=True, rounds=round(rounds))
            variance = self.luck_variance + self.turn_variance / turns
            return intervals.t_quantile(rounds - 1, level) * math.sqrt(variance / rounds)

        best = min(range(FEW_TURNS, MOST_TURNS + 1), key=width)
        return best if width(best) < math.inf else FEWEST_TURNS
