"""Each rank's pace, and the ranks that hold the others up."""

from __future__ import annotations

import statistics
from bisect import bisect_left
from collections import defaultdict

from evenbench.analysis.stats import intervals
from evenbench.records.results import Rank
from evenbench.records.trials import Pace, Trial

#: Healthy processes differ by a few percent.
MARGIN = 0.1


def ranks_of(trials: list[Trial]) -> list[Rank]:
    """Ranks that wait for each other all take one time a step, so only work that a rank does alone can name it."""
    whole = [trial.paces for trial in trials if len(trial.paces) > 1]
    by_rank: dict[int, list[Pace]] = defaultdict(list)
    for paces in (paces for paces in whole if len(paces) == len(whole[0])):
        for pace in paces:
            by_rank[pace.rank].append(pace)
    own = {rank: _samples(paces) for rank, paces in by_rank.items()}
    can_judge = len(own) > 1 and len(set(map(len, own.values()))) == 1 and all(map(all, own.values()))
    stretches = [sorted(stretch) for stretch in zip(*own.values(), strict=True)] if can_judge else []
    ranks, level = [], intervals.confidence(len(own), adaptive=False)
    for number, paces in sorted(by_rank.items()):
        step_s = statistics.fmean(seconds for pace in paces for seconds in pace.step_s)
        ranks.append(rank := Rank(rank=number, host=paces[0].host, step_s=step_s))
        if can_judge and own[number]:
            others = list(map(_median_without, stretches, own[number]))
            rank.own_s = statistics.fmean(own[number])
            rank.speedup = intervals.speedup(others, own[number], level)
            rank.verdict = intervals.verdict(rank.speedup, MARGIN)
    return ranks


def _median_without(ordered: list[float], one: float) -> float:
    gap, count = bisect_left(ordered, one), len(ordered) - 1
    return sum(ordered[index + (index >= gap)] for index in ((count - 1) // 2, count // 2)) / 2


def _samples(paces: list[Pace]) -> list[float]:
    """One for each round or, with under three, for each stretch of a round."""
    if len(paces) >= intervals.LOOKS[0]:
        return [statistics.fmean(pace.own_s) for pace in paces if pace.own_s]
    return [seconds for pace in paces for seconds in pace.own_s]
