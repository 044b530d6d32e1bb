"""The gates of a diff, whose two sides ran in one study: on running at all, on the work, on time and on memory."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from evenbench.analysis.best import LEAST_MEMORY_BYTES
from evenbench.analysis.gates.row_gates import LEAST_WALL_S, MEMORY_METRICS
from evenbench.analysis.machine_warnings import MOSTLY_DISTURBED, were_mostly_disturbed
from evenbench.analysis.stats.intervals import t_interval
from evenbench.records.gates import DiffOutcome, Gate, Outcome
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender, Diff, Plan
from evenbench.records.results import Result, Speedup
from evenbench.records.trials import Trial

OUTSIDE_STEPS = "outside_steps_s"
#: A figure of whole trials fails once it was past its threshold in so many pairs of them, all in a row, or in fewer if
#: their interval at this level excludes no change.
MOST_PAIRS = 6
PAIRS_LEVEL = 0.99
#: One pair decides where memory has grown by this share, or the time outside steps by this share and these seconds.
PLAIN_MEMORY_GROWTH = 0.25
PLAIN_TIME_GROWTH = 0.5
PLAIN_EXTRA_S = 5.0
MORE_BUDGET = "Give it more time: evenbench resume RUN --budget 2m"
ALL_TURNS = f"{MOSTLY_DISTURBED}: evenbench resume RUN --budget 2m --turns all"
EXIT_STATUSES: dict[Literal["pass", "fail", "unusable", "undecided"], int] = {
    "pass": 0,
    "fail": 1,
    "unusable": 2,
    "undecided": 3,
}


def is_no_worse(speedup: Speedup | None, threshold: float) -> bool:
    return speedup is not None and speedup.low is not None and speedup.low >= 1 / (1 + threshold)


def whole_trials(index: TrialIndex, contender: Contender) -> list[Trial]:
    return index.of(contender, "full", "repeat")


def outside_steps_s(trial: Trial) -> float | None:
    """Return the time of its start, its compilation, and whatever lies between its loops and after them."""
    if trial.wall_s is None or not trial.loop or not trial.loop.stretches:
        return None
    return trial.wall_s - sum(leg.seconds for leg in trial.loop.stretches)


@dataclass(frozen=True)
class DiffGates:
    diff: Diff
    index: TrialIndex
    base: Result
    head: Result

    def all(self) -> list[Gate]:
        base, head = self.base, self.head
        if self.index.comparison.contenders[0].skip:
            return []
        if base.status != "ok":
            note = f"{base.contender} did not run: {'it ' if base.status == 'failed' else ''}{base.reason}"
            return [self._gate("status", "not comparable", note=note, next_step=self._advice_on_base())]
        if head.status == "failed":
            return [self._gate("status", "regressed", note=f"it fails: it {head.reason}")]
        if head.status != "ok":
            return [self._gate("status", "not comparable", note=f"it did not run: {head.reason}")]
        if base.check.status == "different":
            return [self._gate("check", "not comparable", note=f"{base.contender} itself is wrong: {base.check.hint}")]
        if head.check.status == "different":
            return [self._gate("check", "regressed", note=f"it changes the results: {head.check.hint}")]
        return [self._time(), *self._of_whole_trials()]

    def _gate(self, metric: str, outcome: Outcome, **fields: object) -> Gate:
        names = {"comparison": self.index.comparison.title, "contender": self.head.contender, "metric": metric}
        advice = {"next_step": MORE_BUDGET} if outcome == "unknown" else {}
        return Gate.model_validate({**names, "outcome": outcome, **advice, **fields})

    def _advice_on_base(self) -> str:
        reason = self.base.reason or ""
        if "No module named" in reason:
            return (
                "Add another's package with --with NAME, or name an environment that has it with --python PATH. "
                "If your own build makes that module, leave out --python."
            )
        if "No such file" in reason or "not found" in reason:
            return "Both versions get the files that git ignores, and an untracked script that the command names."
        return "Name a version that runs."

    def _time(self) -> Gate:
        metric = self.head.primary_metric or "wall_s"
        speedup = self.head.speedup
        outcome: Outcome = "unchanged" if is_no_worse(speedup, self.diff.threshold) else "unknown"
        if self.head.verdict in ("faster", "slower"):
            outcome = "improved" if self.head.verdict == "faster" else "regressed"
        old, new = (side.metrics[metric].value if metric in side.metrics else None for side in (self.base, self.head))
        changes = {}
        if speedup:
            speeds = {"change": speedup.value, "low": speedup.high, "high": speedup.low}
            changes = {name: 1 / speed - 1 for name, speed in speeds.items() if speed}
        gate = self._gate(metric, outcome, old=old, new=new, threshold=self.diff.threshold, **changes)
        if outcome == "unknown" and were_mostly_disturbed([self.head]):
            gate.next_step = ALL_TURNS
        return gate

    def _of_whole_trials(self) -> Iterator[Gate]:
        base, head = self.index.comparison.contenders
        pairs = list(zip(whole_trials(self.index, base), whole_trials(self.index, head), strict=False))
        for metric in MEMORY_METRICS:
            peaks = [(old.usage.reading(metric), new.usage.reading(metric)) for old, new in pairs]
            if known := [(old, new, old) for old, new in peaks if old and new and metric in self.head.metrics]:
                is_plain = all(new > old * (1 + PLAIN_MEMORY_GROWTH) for old, new, _ in known)
                yield self._by_pairs(metric, known, self.diff.memory_threshold, LEAST_MEMORY_BYTES, is_plain)
        times = [(outside_steps_s(old), outside_steps_s(new), old.wall_s) for old, new in pairs]
        known = [(old, new, whole) for old, new, whole in times if old and new and whole]
        if known and self.head.primary_metric != "wall_s":
            is_plain = all(new - old > max(PLAIN_EXTRA_S, PLAIN_TIME_GROWTH * whole) for old, new, whole in known)
            yield self._by_pairs(OUTSIDE_STEPS, known, self.diff.threshold, LEAST_WALL_S, is_plain)

    def _by_pairs(
        self, metric: str, pairs: list[tuple[float, float, float]], threshold: float, least: float, is_plain: bool
    ) -> Gate:
        """Each pair has base's figure, head's, and the whole of which a change is a share. One within clears it."""
        changes = [(new - old) / whole for old, new, whole in pairs]
        for (old, new, _), change in zip(pairs, changes, strict=True):
            if change <= threshold or new - old < least:
                return self._gate(metric, "unchanged", old=old, new=new, change=change, threshold=threshold)
        change, low, high = t_interval(changes, PAIRS_LEVEL)
        is_shown = low > 0 or len(pairs) >= MOST_PAIRS or (is_plain and change > 2 * threshold)
        figures = {
            "old": statistics.fmean(old for old, _, _ in pairs),
            "new": statistics.fmean(new for _, new, _ in pairs),
        }
        figures |= {"low": low, "high": high} if low > 0 and math.isfinite(high) else {}
        return self._gate(metric, "regressed" if is_shown else "unknown", change=change, threshold=threshold, **figures)


def outcome_of(plan: Plan, gates: list[Gate], has_trouble: bool) -> DiffOutcome:
    outcomes = {gate.outcome for gate in gates}
    outcome: Literal["pass", "fail", "unusable", "undecided"] = "undecided" if "unknown" in outcomes else "pass"
    if "not comparable" in outcomes or not gates or has_trouble:
        outcome = "unusable"
    if "regressed" in outcomes:
        outcome = "fail"
    base, head = (_version_of(plan, side) for side in plan.comparisons[0].contenders)
    return DiffOutcome(outcome=outcome, exit_status=EXIT_STATUSES[outcome], base=base, head=head, gates=gates)


def _version_of(plan: Plan, side: Contender) -> str:
    assert plan.diff
    return side.packages[-1] if plan.diff.package or not side.source else side.source.described
