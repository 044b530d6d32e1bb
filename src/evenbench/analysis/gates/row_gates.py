"""The gates between one contender's old row and its new one: on status, time, memory and quality.

A gate that lacks the evidence to pass or fail has a `next_step`.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from evenbench.analysis.best import LEAST_MEMORY_BYTES
from evenbench.analysis.quality import Quality, directions_of, qualities_of
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats import welch
from evenbench.records.gates import Gate, Outcome
from evenbench.records.metrics import quantity_of
from evenbench.util.units import format_seconds

MEMORY_METRICS = ("peak_memory_bytes", "peak_gpu_memory_bytes")
#: The least that a run's time is taken to wander from run to run, as a standard deviation. Neither the rounds nor the
#: probe show all of a shared machine's drift, and with less than this the gate raises over 5% false alarms there.
TIME_DRIFT = 0.075
#: The same for a loss, as a share of it.
LOSS_DRIFT = 0.02
#: A process's start and exit vary by as much.
LEAST_WALL_S = 0.1

RUN_MORE_ROUNDS = "One round gives no interval. Run both again with --rounds 5."
RUN_THE_SAME_STUDY = "Not every row could be compared. Run the same study, whole, on both versions."
TIME_TOGETHER = (
    "Noise or drift may explain the slower time. Time both versions in one study, which cancels that: "
    "evenbench diff BASE -- COMMAND. Or run both again with --rounds 10, and on a dedicated machine lower --drift."
)
RUN_MORE_FULL_TRIALS = (
    "A whole job's figure is past its threshold, within its noise. Run both with --set full_rounds=3."
)
DECLARE_DIRECTION = "Say which way is better, with `trial.define_metric` or in the workload's `metrics`, and run again."


@dataclass(frozen=True)
class Thresholds:
    time: float = 0.05
    memory: float = 0.05
    quality: float = 0.01
    #: Of both time and memory, in place of their defaults.
    drift: float | None = None

    @property
    def time_drift(self) -> float:
        return TIME_DRIFT if self.drift is None else self.drift

    @property
    def memory_drift(self) -> float:
        return welch.DRIFT if self.drift is None else self.drift


@dataclass(frozen=True)
class RowPair:
    #: The new run's.
    ranking: Ranking
    old: ResultRow
    new: ResultRow

    @cached_property
    def qualities(self) -> list[tuple[Quality, Quality | None]]:
        """The old row's figures of quality, each with the new row's. Either script may declare a direction."""
        rules = self.ranking.rules
        if rules and not rules.have_trained_alike(self.old, self.new):
            return []
        directions = directions_of(self.old) | directions_of(self.new)
        after = qualities_of(self.ranking, self.new, directions)
        return [
            (quality, after.get(name)) for name, quality in qualities_of(self.ranking, self.old, directions).items()
        ]

    @property
    def noise(self) -> tuple[welch.MachineNoise, welch.MachineNoise] | None:
        """How the machine fared in each run. A new machine is one more thing that could slow it, and no excuse."""
        return (self.old.noise, self.new.noise) if self.old.shares_machine_with(self.new) else None

    def gate(self, metric: str, outcome: Outcome, **fields: object) -> Gate:
        names = {"comparison": self.ranking.summary.title, "contender": self.new.label, "metric": metric}
        return Gate.model_validate({**names, "outcome": outcome, **fields})


def outcome_of(worse_by: float, low: float, high: float, threshold: float) -> Outcome:
    """Judge a change, with its interval, where more than zero is worse."""
    if low > 0 and worse_by > threshold:
        return "regressed"
    if high < 0 and worse_by < -threshold:
        return "improved"
    return "unchanged" if abs(worse_by) <= threshold else "unknown"


def gates_of(pair: RowPair, level: float, limits: Thresholds) -> Iterator[Gate]:
    old = pair.old.result
    new = pair.new.result
    if old.status != "ok":  # Then nothing can have got worse.
        note = f"it {'failed' if old.status == 'failed' else 'did not run'} in the old run"
        yield pair.gate("status", "not comparable", note=note)
        return
    if obstacle := _obstacle(pair):
        yield pair.gate("status", "not comparable", note=obstacle, next_step=RUN_THE_SAME_STUDY)
        return
    if new.status == "failed":
        yield pair.gate("status", "regressed", note=f"it now fails: it {new.reason}")
        return
    if new.check.status == "different" and old.check.status != "different":
        yield pair.gate("check", "regressed", note=f"it now does different work: {new.check.hint}")
    rules = pair.ranking.rules
    if rules:
        for note in rules.regressions(pair.old, pair.new):
            yield pair.gate("status", "regressed", note=note)
    yield _time_gate(pair, level, limits)
    if new.primary_metric != "wall_s" and (not rules or rules.gates_wall_time):
        yield from _wall_time_gates(pair, level, limits)
    yield from _memory_gates(pair, level, limits)
    for before, after in pair.qualities:
        if after:
            yield _quality_gate(pair, before, after, level, limits)
        else:
            note = "the new run has no such figure. Was it cut short, or does its script no longer report it?"
            yield pair.gate(before.spec.name, "not comparable", note=note, next_step=RUN_THE_SAME_STUDY)


def _obstacle(pair: RowPair) -> str | None:
    new = pair.new.result
    if new.status == "skipped":
        return f"it did not run in the new run ({new.reason})"
    # A script's settings are part of the code under test. A workload's define the work.
    defining = pair.ranking.comparison.workload_keys if pair.ranking.comparison else []
    exempt = {*pair.old.other_settings, *pair.new.other_settings}
    if new.primary_metric != "time_to_quality_s":  # Then nothing that is gated depends on it.
        exempt.add("target")
    keys = [key for key in defining if key not in exempt and pair.old.settings.get(key) != pair.new.settings.get(key)]
    return f"the work differs in {', '.join(keys)}" if keys else None


def _unless_decided(outcome: Outcome, worse_by: float, next_step: str) -> str | None:
    """Return the next step if an estimate is worse than its threshold, and the interval can't tell."""
    return next_step if outcome == "unknown" and worse_by > 0 else None


def _time_gate(pair: RowPair, level: float, limits: Thresholds) -> Gate:
    old, new = pair.old, pair.new
    metric = new.result.primary_metric
    is_alike = quantity_of(metric) == quantity_of(old.result.primary_metric)
    if not metric or not is_alike or not old.times or not new.times:
        why = "the runs did not time it in the same way"
        return pair.gate(metric or "step_s", "not comparable", note=why, next_step=RUN_THE_SAME_STUDY)

    speed = welch.speedup(old.times, new.times, level, pair.noise, limits.time_drift)
    slower_by = 1 / speed.value - 1
    # A rate is judged as time, and shown as its own change.
    is_rate = pair.ranking.metric(metric).better == "higher"
    change = speed.value - 1 if is_rate else slower_by
    before = old.value(old.result.primary_metric)
    figures = {"old": before, "new": new.value(metric), "change": change, "threshold": limits.time}
    if not speed.low or not speed.high:
        return pair.gate(metric, "unknown", note="one round gives no interval", next_step=RUN_MORE_ROUNDS, **figures)

    time_bounds = (1 / speed.high - 1, 1 / speed.low - 1)
    low, high = (speed.low - 1, speed.high - 1) if is_rate else time_bounds
    machine_slower_by = new.noise.slowdown_since(old.noise) - 1 if pair.noise else 0
    note = None
    if min(machine_slower_by, slower_by) > limits.time:
        note = f"the machine itself was up to {machine_slower_by:.0%} slower"
    outcome = outcome_of(slower_by, *time_bounds, limits.time)
    next_step = _unless_decided(outcome, slower_by, TIME_TOGETHER)
    return pair.gate(metric, outcome, low=low, high=high, note=note, next_step=next_step, **figures)


def _wall_time_gates(pair: RowPair, level: float, limits: Thresholds) -> Iterator[Gate]:
    """Gate the whole job, whose start, evaluation and rare costs no step time shows."""
    before = _wall_times(pair.old)
    after = _wall_times(pair.new)
    if before and not after:
        why = "its whole job no longer fits the budget"
        yield pair.gate("wall_s", "not comparable", note=why, next_step="Run the new version with a larger --budget.")
    if not before or not after:
        return
    # There may be one full trial, and one process's luck is at least that of the rounds.
    luck = max(welch.log_scatter(pair.old.times), welch.log_scatter(pair.new.times))
    factor, low, high = welch.ratio(before, after, level, math.hypot(limits.time_drift, luck))
    if pair.noise:
        low /= pair.new.noise.slowdown_since(pair.old.noise)
        high *= pair.old.noise.slowdown_since(pair.new.noise)
    means = {"old": statistics.geometric_mean(before), "new": statistics.geometric_mean(after)}
    note = None if pair.old.finished and pair.new.finished else "projected from the steps, as the job was cut short"
    outcome = outcome_of(factor - 1, low - 1, high - 1, limits.time)
    if outcome != "unchanged" and abs(means["new"] - means["old"]) < LEAST_WALL_S:
        outcome = "unchanged"
        note = f"by less than {format_seconds(LEAST_WALL_S)}"
    changes = {"change": factor - 1, "low": low - 1, "high": high - 1, "threshold": limits.time}
    next_step = _unless_decided(outcome, factor - 1, RUN_MORE_FULL_TRIALS)
    yield pair.gate("wall_s", outcome, note=note, next_step=next_step, **changes, **means)


def _wall_times(row: ResultRow) -> list[float]:
    wall = row.result.metrics.get("wall_s")
    if wall and wall.source == "projected":
        return [wall.value]
    return [trial.wall_s for trial in row.finished if trial.wall_s]


def _memory_gates(pair: RowPair, level: float, limits: Thresholds) -> Iterator[Gate]:
    for metric in MEMORY_METRICS:
        before = pair.old.readings(metric)
        after = pair.new.readings(metric)
        if not before or not after:
            continue
        change, low, high = [factor - 1 for factor in welch.ratio(before, after, level, limits.memory_drift)]
        means = {"old": statistics.geometric_mean(before), "new": statistics.geometric_mean(after)}
        is_small = abs(means["new"] - means["old"]) < LEAST_MEMORY_BYTES
        outcome = "unchanged" if is_small else outcome_of(change, low, high, limits.memory)
        note = "by less than 10 MB" if is_small and abs(change) > limits.memory else None
        changes = {"change": change, "low": low, "high": high, "threshold": limits.memory}
        next_step = _unless_decided(outcome, change, RUN_MORE_FULL_TRIALS)
        yield pair.gate(metric, outcome, note=note, next_step=next_step, **changes, **means)


def _quality_gate(pair: RowPair, before: Quality, after: Quality, level: float, limits: Thresholds) -> Gate:
    spec = after.spec
    threshold, drift = _threshold_and_drift(before, after, limits)
    change, low, high = welch.difference(before.values, after.values, level, drift)
    worsening = (-change, -high, -low) if spec.better == "higher" else (change, low, high)
    outcome = outcome_of(*worsening, threshold)
    next_step = _unless_decided(outcome, worsening[0], RUN_MORE_FULL_TRIALS)
    note = None
    if not spec.better and outcome != "unchanged":
        outcome = "unknown"
        note = "nobody said which way is better"
        next_step = DECLARE_DIRECTION
    means = {"old": statistics.fmean(before.values), "new": statistics.fmean(after.values)}
    changes = {"change": change, "low": low, "high": high, "threshold": threshold}
    return pair.gate(spec.name, outcome, note=note, next_step=next_step, **changes, **means)


def _threshold_and_drift(before: Quality, after: Quality, limits: Thresholds) -> tuple[float, float]:
    """Return both in the figure's own unit: points for a score, and otherwise shares of its old value."""
    if after.is_score:
        points = 100 if max(before.values + after.values) > 1 else 1  # A script may report percent.
        return points * limits.quality, points * welch.QUALITY_DRIFT
    size = abs(statistics.fmean(before.values)) or abs(statistics.fmean(after.values))
    if after.spec.unit == "B":
        return size * limits.memory, size * limits.memory_drift
    if after.spec.unit == "s" or after.spec.is_rate:
        return size * limits.time, size * limits.time_drift
    return size * limits.quality, size * LOSS_DRIFT
