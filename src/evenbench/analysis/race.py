"""The race: who needs another round, and how much longer the open verdicts would take.

Pairs are looked at only after the counts of rounds in `LOOKS`, since the intervals' level allows for no more looks.
"""

from __future__ import annotations

import math
import statistics

from evenbench.analysis.gates.diff import is_no_worse
from evenbench.analysis.rules import Rules
from evenbench.analysis.stats import intervals
from evenbench.analysis.stats.intervals import LAST_EARLY_LOOK, LOOKS
from evenbench.analysis.stats.pairs import Pair
from evenbench.analysis.verdicts import judge
from evenbench.records.plan import Contender, Plan
from evenbench.records.results import Result, Summary

#: Without a budget of the user's, the later looks are only for a run that has been this quick.
QUICK_RUN_S = 120.0
#: Among this many the question is who is the best, and a clear loser's own verdict may take only so many rounds.
LARGE_FIELD = 5
LOSERS_ROUNDS = 8
#: The chance of taking the best contender for a clear loser at one look.
DROPPING_RISK = 0.01


def entrants(plan: Plan, rules: Rules) -> list[Contender]:
    """Return the contenders of the next round, or none if the comparison is over."""
    active = rules.active_contenders
    if plan.diff and _has_nothing_to_time(plan, rules):
        return []
    if any(map(rules.must_start_again, active)):
        return active
    if plan.rounds is not None:
        # Without timing rounds, a job that is ranked on whole runs still needs one to be checked.
        wanted = max(plan.rounds, 1 if rules.ranks_whole_runs else 0)
        return active if any(len(rules.trials_in_rounds(contender)) < wanted for contender in active) else []
    if any(len(rules.trials_in_rounds(contender)) < LOOKS[0] for contender in active):
        return active
    names = Race(plan, rules, *judge(plan, rules)).still_needed()
    return [contender for contender in active if contender.name in names]


def _has_nothing_to_time(plan: Plan, rules: Rules) -> bool:
    """True if one side of a diff has failed, or does other work."""
    results, _ = judge(plan, rules)
    return len(rules.active_contenders) < 2 or any(result.check.status == "different" for result in results)


def budget_needed_s(plan: Plan, rules: Rules, results: list[Result], summary: Summary) -> float | None:
    """Estimate what the open verdicts need, if the speed-ups and their scatter stay as they are."""
    race = Race(plan, rules, results, summary)
    more_rounds: dict[str, int] = {}
    for first, second in race.unknown_pairs():
        pair = race.pair(first, second)
        if not 0 < pair.rounds < LOOKS[-1]:
            return None
        for name in (first, second):
            more_rounds[name] = max(more_rounds.get(name, 0), race.rounds_needed(pair) - pair.rounds)
    needed_s = 0.0
    for contender in rules.active_contenders:
        if more := more_rounds.get(contender.name):
            needed_s += more * _round_s(rules, contender)
    return needed_s or None


def _round_s(rules: Rules, contender: Contender) -> float:
    counted = rules.counted_trials(contender)
    runs = [rules.index.whole_runs(contender, trial.round) if rules.ranks_whole_runs else [trial] for trial in counted]
    return statistics.median([sum(trial.spent_s for trial in trials) for trials in runs] or [0.0])


class Race:
    def __init__(self, plan: Plan, rules: Rules, results: list[Result], summary: Summary) -> None:
        self._plan = plan
        self._rules = rules
        self._summary = summary
        self._ranked = {result.contender: result for result in results if result.verdict}
        self._times = {
            contender.name: rules.round_times(contender, self._ranked[contender.name].primary_metric)
            for contender in rules.comparison.contenders
            if contender.name in self._ranked
        }
        spoilt = {contender.name for contender in rules.active_contenders if rules.is_too_disturbed(contender)}
        self._given_up = set() if plan.budget_s else spoilt
        self._baseline = next((name for name, result in self._ranked.items() if result.verdict == "baseline"), "")

    def pair(self, first: str, second: str) -> Pair:
        return Pair.of(self._times[first], self._times[second])

    def unknown_pairs(self) -> list[tuple[str, str]]:
        summary = self._summary
        pairs = [(self._baseline, name) for name, result in self._ranked.items() if result.verdict == "unknown"]
        if summary.lead_verdict == "unknown" and summary.runner_up and summary.leader:
            pairs.append((summary.runner_up, summary.leader))
        return pairs

    def still_needed(self) -> set[str]:
        """Name those whose verdict is open and, while the lead is, all that may yet be the best."""
        summary = self._summary
        losers = self._clear_losers()
        needed = set()
        if summary.leader and summary.runner_up and self._is_open(summary.runner_up, summary.leader):
            needed = {summary.leader, summary.runner_up, *(self._times.keys() - losers)}
        gives_up_losers = len(self._times) >= LARGE_FIELD and not self._plan.budgets_s and not self._plan.interval
        for name in self._times.keys() - {self._baseline}:
            if not self._is_open(self._baseline, name):
                continue
            pair = self._at_last_look(self._baseline, name)
            if not (gives_up_losers and name in losers and self.rounds_needed(pair) > LOSERS_ROUNDS):
                needed |= {self._baseline, name}
        return needed - self._given_up

    def rounds_needed(self, pair: Pair) -> int:
        """Return the look by which a pair would be decided."""
        later_looks = [look for look in LOOKS if look > pair.rounds] or [2 * pair.rounds]
        if pair.rounds < 2:
            return later_looks[0]
        margin = math.log1p(self._summary.margin)
        gap = abs(statistics.fmean(pair.logs))
        # An estimate at the margin's edge will not stay there.
        half_width = gap if gap > margin else max(margin - gap, margin / 3)
        scatter = statistics.stdev(pair.logs)
        for look in later_looks:
            level = intervals.confidence(len(self._times), True, look)
            if intervals.t_quantile(look - 1, level) * scatter / math.sqrt(look) <= half_width:
                return look
        return later_looks[-1]

    def _at_last_look(self, first: str, second: str) -> Pair:
        return Pair.of(self._times[first], self._times[second], _last_look(self.pair(first, second).rounds))

    def _is_open(self, first: str, second: str) -> bool:
        if self._given_up & {first, second}:
            return False
        if self._plan.diff and second == self._baseline:
            first, second = second, first
        pair = self._at_last_look(first, second)
        speedup = pair.speedup(len(self._times), adaptive=True)
        if not speedup:  # As when a server keeps the limits at no rate.
            rounds = min(self._ranked[name].rounds for name in (first, second))
            return rounds < LOOKS[0] or (self._ranked[second].verdict == "unknown" and rounds < LAST_EARLY_LOOK)
        is_quick = self._rules.index.spent_s < QUICK_RUN_S
        if pair.rounds >= (LOOKS[-1] if self._plan.budget_s or is_quick else LAST_EARLY_LOOK):
            return False
        # A diff need not know whether head ties or is faster.
        has_passed = self._plan.diff and is_no_worse(speedup, self._plan.diff.threshold)
        if pair.rounds < LOOKS[0] or (intervals.verdict(speedup, self._summary.margin) == "unknown" and not has_passed):
            return True
        wanted = self._plan.interval
        return bool(wanted and speedup.high and speedup.high > (1 + wanted) * speedup.value)

    def _clear_losers(self) -> set[str]:
        """Name those that are slower than the leader by more than the margin, and by more than chance explains."""
        leader = self._summary.leader
        if not leader:
            return set()
        behind = {name: self._at_last_look(name, leader).logs for name in self._times if name != leader}
        behind = {name: logs for name, logs in behind.items() if len(logs) >= LOOKS[0]}
        variances = {name: statistics.variance(logs) for name, logs in behind.items()}
        losers = set()
        for name, logs in behind.items():
            # Few rounds say little of one pair's scatter, so the others' help. All share the leader's.
            variance = max(variances[name], statistics.fmean(variances.values()))
            freedom = (len(logs) - 1) * min(len(behind), 3)
            chance = intervals.t_quantile(freedom, 1 - 2 * DROPPING_RISK / len(behind)) * math.sqrt(
                variance / len(logs)
            )
            if statistics.fmean(logs) > max(chance, math.log1p(self._summary.margin)):
                losers.add(name)
        return losers


def _last_look(rounds: int) -> int:
    return max((look for look in LOOKS if look <= rounds), default=rounds)
