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
    """Compare each rank with the median of the others.

    Ranks that wait for each other all take one time a step, so only work that a rank does alone can name it.
    """
    by_rank = _paces_by_rank(trials)
    solo_times = solo_times_of(trials)
    stretches = [sorted(stretch) for stretch in zip(*solo_times.values(), strict=True)]
    level = intervals.confidence(len(solo_times), adaptive=False)

    ranks = []
    for number, paces in sorted(by_rank.items()):
        step_s = statistics.fmean(seconds for pace in paces for seconds in pace.step_s)
        rank = Rank(rank=number, host=paces[0].host, step_s=step_s)
        if solo_times:
            others = list(map(_median_without, stretches, solo_times[number]))
            rank.own_s = statistics.fmean(solo_times[number])
            rank.speedup = intervals.speedup(others, solo_times[number], level)
            rank.verdict = intervals.verdict(rank.speedup, MARGIN)
        ranks.append(rank)
    return ranks


def solo_times_of(trials: list[Trial]) -> dict[int, list[float]]:
    """Return each rank's times for the work that it does alone. Empty unless several have equally many."""
    solo_times = {number: _solo_times(paces) for number, paces in _paces_by_rank(trials).items()}
    have_as_many = len({len(times) for times in solo_times.values()}) == 1
    can_judge = len(solo_times) > 1 and have_as_many and all(times and all(times) for times in solo_times.values())
    return solo_times if can_judge else {}


def straggler_warnings(ranks: list[Rank]) -> list[str]:
    return [
        f"{rank.name} is a straggler: its own work takes {1 / rank.speedup.value - 1:.0%} longer than the others'."
        for rank in ranks
        if rank.verdict == "slower" and rank.speedup
    ]


def _paces_by_rank(trials: list[Trial]) -> dict[int, list[Pace]]:
    with_ranks = [trial for trial in trials if len(trial.paces) > 1]
    by_rank: dict[int, list[Pace]] = defaultdict(list)
    for trial in with_ranks:
        if len(trial.paces) == len(with_ranks[0].paces):
            for pace in trial.paces:
                by_rank[pace.rank].append(pace)
    return by_rank


def _median_without(ordered: list[float], value: float) -> float:
    """Return the median of a sorted list without one of its values, and without copying it for each rank."""
    gap = bisect_left(ordered, value)
    count = len(ordered) - 1
    middle = ((count - 1) // 2, count // 2)
    return sum(ordered[index + 1 if index >= gap else index] for index in middle) / 2


def _solo_times(paces: list[Pace]) -> list[float]:
    """Return one time for each round or, with under three rounds, for each stretch of a round."""
    if len(paces) >= intervals.LOOKS[0]:
        return [statistics.fmean(pace.own_s) for pace in paces if pace.own_s]
    return [seconds for pace in paces for seconds in pace.own_s]
