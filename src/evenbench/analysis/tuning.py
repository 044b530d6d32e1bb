"""How a tune's variants stand, who needs a timing round, and what may be recommended."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from functools import cached_property

from evenbench.analysis.rules import Rules
from evenbench.analysis.stats import intervals
from evenbench.analysis.stats.pairs import Pair, RoundTimes
from evenbench.records.metrics import spec_of
from evenbench.records.plan import Contender, Plan, Tune
from evenbench.records.results import Result, Speedup
from evenbench.records.tuning import Choice, Outcome, Tried, Tuning

#: One full trial reads this far off on a busy machine, so a variant within it of the best may be the best.
CLOSE = 1.25
MOST_RACERS = 4
FEWEST_ROUNDS = 3
MOST_RACE_ROUNDS = 8
#: Dropping the best by mistake loses little, as the one that stays was about as fast.
DROPPING_LEVEL = 0.8


@dataclass(frozen=True)
class Standing:
    """A contender that has been tried."""

    contender: Contender
    result: Result
    #: Its time for a unit of work, from its rounds or else from its full trial. None if it failed.
    seconds: float | None
    #: Why it may not be recommended. It completes "it ...".
    obstacle: str | None = None

    @property
    def may_be_recommended(self) -> bool:
        return self.obstacle is None

    @property
    def is_lossy(self) -> bool:
        """True if it ran, and was not shown to give the baseline's results."""
        return self.result.status == "ok" and _fault_of_check(self.result) is not None


class Standings:
    """Read a search from its trials. The first contender is the baseline."""

    def __init__(self, plan: Plan, rules: Rules, results: list[Result], choice: Choice | None = None) -> None:
        """Without a choice, the search is not over."""
        assert plan.tune
        self._choice = choice
        self._tune = plan.tune
        self._rules = rules
        self._margin = rules.margin(plan.margin)
        self._results = {result.contender: result for result in results}
        self._all_times = {
            contender.name: rules.round_times(contender, self._results[contender.name].primary_metric)
            for contender in rules.comparison.contenders
            if self._results[contender.name].status == "ok"
        }
        self._first_fresh = choice.first_round if choice and choice.contender else math.inf
        #: In the rounds of the search.
        self._times = {
            name: RoundTimes({n: each for n, each in times.seconds.items() if n < self._first_fresh}, times.parents)
            for name, times in self._all_times.items()
        }

    @cached_property
    def all(self) -> list[Standing]:
        return [self._standing(contender) for contender in self._rules.comparison.contenders]

    @property
    def baseline(self) -> Standing:
        return self.all[0]

    def named(self, name: str | None) -> Standing | None:
        return next((standing for standing in self.all if standing.contender.name == name), None)

    def gain_of(self, standing: Standing) -> float | None:
        return self.baseline.seconds / standing.seconds if self.baseline.seconds and standing.seconds else None

    def may_lead(self) -> list[Standing]:
        """Return those that may be the best if they keep the limits, and the baseline."""
        best_s = min(map(_seconds, self._eligible()), default=math.inf)
        alike = [each for each in self.all[1:] if each.seconds and not each.is_lossy]
        return [self.baseline, *(each for each in alike if _seconds(each) <= CLOSE * best_s)]

    def racers(self) -> list[Contender]:
        """Return the close leaders and the baseline, or none if another round would not change the choice."""
        eligible = self._eligible()
        close = [each for each in eligible if _seconds(each) <= CLOSE * _seconds(eligible[0])]
        close = [each for each in close if not self._has_lost(each, eligible[0])]
        variants = [each for each in close if each is not self.baseline][:MOST_RACERS]
        if len(close) < 2:
            return []
        rounds = min(len(self._rules.trials_in_rounds(each.contender)) for each in variants)
        if rounds >= MOST_RACE_ROUNDS or all(self._ties(each, close[0]) for each in close[1:]):
            return []
        return [each.contender for each in (self.baseline, *variants)]

    def leader(self) -> Standing | None:
        """Return the variant that is worth confirming."""
        leader = next((each for each in self._eligible() if each is not self.baseline), None)
        if leader and self.baseline.may_be_recommended and (self.gain_of(leader) or 0) <= 1 + self._margin:
            return None
        return leader

    def fresh_pair(self) -> Pair:
        """Pair the chosen variant with the baseline in the rounds that came after the choice."""
        chosen = self._choice.contender if self._choice else None
        return Pair.of(self._fresh_times(self.baseline.contender.name), self._fresh_times(chosen or ""))

    def conclusion(self) -> Tuning:
        choice = self._choice
        baseline = self.baseline.contender.name
        chosen = self.named(choice.contender) if choice else None
        tuning = Tuning(objective=self._tune.objective, outcome="unfinished", baseline=baseline)
        if choice and chosen:
            pair = self.fresh_pair()
            # The number of rounds was settled before the first, so the interval need not allow for looks.
            tuning.gain = pair.speedup(contenders=2, adaptive=False)
            tuning.confirmed, tuning.rounds = chosen.contender.name, pair.rounds
        tuning.tried = [self._tried(standing, tuning) for standing in self.all]
        if self.baseline.result.status == "failed" or (choice and not self.baseline.seconds):
            tuning.outcome = "failed"
        elif choice:
            tuning.outcome = self._outcome(chosen, tuning.gain)
            tuning.recommended = choice.contender if tuning.outcome in ("faster", "keeps-limits") else baseline
            tuning.untried = choice.untried
        return tuning

    def restate(self, tuning: Tuning) -> None:
        """Leave a verdict on the confirmed variant's row alone. The other rounds chose it, and so flatter it."""
        for standing in self.all[1:]:
            result = standing.result
            if result.verdict is None:
                continue
            if result.contender == tuning.confirmed and tuning.gain:
                result.speedup, result.rounds = tuning.gain, tuning.rounds
                result.verdict = intervals.verdict(tuning.gain, self._margin)
            elif gain := self.gain_of(standing):
                result.speedup, result.verdict = Speedup(value=gain, paired=self._was_raced(standing)), "unknown"

    def _outcome(self, chosen: Standing | None, gain: Speedup | None) -> Outcome:
        if chosen and chosen.may_be_recommended:
            if gain and intervals.verdict(gain, self._margin) == "faster":
                return "faster"
            return "unconfirmed" if self.baseline.may_be_recommended else "keeps-limits"
        if not self.baseline.may_be_recommended:
            return "over-limits"
        return "unconfirmed" if chosen else "none-faster"

    def _tried(self, standing: Standing, tuning: Tuning) -> Tried:
        name = standing.contender.name
        tried = Tried(contender=name, obstacle=standing.obstacle, is_lossy=standing.is_lossy)
        if name == tuning.confirmed and tuning.gain:
            tried.stage, tried.gain = "confirmed", tuning.gain.value
        elif standing.seconds:
            tried.stage, tried.gain = "raced" if self._was_raced(standing) else "screened", self.gain_of(standing)
        return tried

    def _fresh_times(self, name: str) -> RoundTimes:
        times = self._all_times.get(name, RoundTimes())
        return RoundTimes({number: each for number, each in times.seconds.items() if number >= self._first_fresh})

    def _eligible(self) -> list[Standing]:
        """Return those that may be recommended, the fastest first."""
        return sorted((each for each in self.all if each.may_be_recommended and each.seconds), key=_seconds)

    def _was_raced(self, standing: Standing) -> bool:
        return bool(self._times.get(standing.contender.name))

    def _pair(self, first: Standing, second: Standing) -> Pair:
        return Pair.of(self._times[first.contender.name], self._times[second.contender.name])

    def _has_lost(self, standing: Standing, leader: Standing) -> bool:
        logs = self._pair(standing, leader).logs
        return len(logs) >= FEWEST_ROUNDS and intervals.t_interval(logs, DROPPING_LEVEL)[1] > self._margin / 3

    def _ties(self, standing: Standing, leader: Standing) -> bool:
        logs = self._pair(standing, leader).logs
        if len(logs) < FEWEST_ROUNDS:
            return False
        return intervals.verdict(intervals.speedup_from_logs(logs, DROPPING_LEVEL), self._margin) == "tie"

    def _standing(self, contender: Contender) -> Standing:
        result = self._results[contender.name]
        if result.status != "ok":
            obstacle = result.reason if result.status == "failed" else f"was skipped: {result.reason}"
            return Standing(contender, result, None, obstacle or "failed")
        obstacle = _fault_of_check(result) or self._rules.why_not_recommended(contender)
        return Standing(contender, result, self._seconds_of(contender), obstacle or _over_limit(self._tune, result))

    def _seconds_of(self, contender: Contender) -> float | None:
        """The machine's speed drifts, so a variant's rounds count by their ratio to the baseline's."""
        times = self._times[contender.name]
        of_baseline = self._times.get(self._rules.comparison.contenders[0].name, RoundTimes())
        if speedup := Pair.of(of_baseline, times).speedup(contenders=2, adaptive=False):
            return statistics.geometric_mean(of_baseline.values) / speedup.value
        full = self._rules.index.of(contender, "full")[:1]
        screened = self._rules.times(contender, full, self._results[contender.name].primary_metric)
        return screened[0] if screened else None


def _seconds(standing: Standing) -> float:
    return standing.seconds or math.inf


def _fault_of_check(result: Result) -> str | None:
    if result.check.status == "different":
        return "gives other results"
    is_baseline = result.baseline is None or result.baseline.contender == result.contender
    return None if result.check.status == "same" or is_baseline else "was not shown to give the same results"


def _over_limit(tune: Tune, result: Result) -> str | None:
    on_gpu = result.metrics.get("peak_gpu_memory_bytes")
    memory = "peak_gpu_memory_bytes" if on_gpu and on_gpu.value else "peak_memory_bytes"
    for name, words, limit in (
        ("latency_p99_s", "p99", tune.max_p99_s),
        (memory, "peak memory", tune.max_memory_bytes),
    ):
        if limit is None:
            continue
        show = spec_of(name).show
        if name not in result.metrics:
            return f"has no measured {words} to compare with the limit"
        if result.metrics[name].value > limit:
            return f"has a {words} of {show(result.metrics[name].value)}, over the limit of {show(limit)}"
    return None
