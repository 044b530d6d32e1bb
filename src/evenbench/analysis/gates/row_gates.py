"""The gates between one contender's old row and its new one: on status, time, memory and quality."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from evenbench.analysis.best import LEAST_MEMORY_BYTES
from evenbench.analysis.quality import Quality, directions_of, qualities_of
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats import welch
from evenbench.records.changes import Gate, Outcome

MEMORY_METRICS = ("peak_memory_bytes", "peak_gpu_memory_bytes")


@dataclass(frozen=True)
class Thresholds:
    time: float = 0.05
    memory: float = 0.05
    quality: float = 0.01
    drift: float = welch.DRIFT


@dataclass(frozen=True)
class RowPair:
    #: The new run's.
    ranking: Ranking
    old: ResultRow
    new: ResultRow

    @property
    def qualities(self) -> list[tuple[Quality, Quality]]:
        """The figures of quality that both rows have. Either version of a script may declare a direction."""
        directions = directions_of(self.old) | directions_of(self.new)
        before = qualities_of(self.ranking, self.old, directions)
        after = qualities_of(self.ranking, self.new, directions)
        return [(before[name], quality) for name, quality in after.items() if name in before]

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
    if obstacle := _obstacle(pair):
        yield pair.gate("status", "not comparable", note=obstacle)
        return
    if new.status == "failed":
        yield pair.gate("status", "regressed", note=f"it now fails: it {new.reason}")
        return
    if new.check.status == "different" and old.check.status != "different":
        yield pair.gate("check", "regressed", note=f"it now does different work: {new.check.hint}")
    if pair.ranking.rules:
        for note in pair.ranking.rules.regressions(pair.old, pair.new):
            yield pair.gate("status", "regressed", note=note)
    yield _time_gate(pair, level, limits)
    yield from _memory_gates(pair, level, limits)
    for before, after in pair.qualities:
        yield _quality_gate(pair, before, after, level, limits)


def _obstacle(pair: RowPair) -> str | None:
    old = pair.old.result
    new = pair.new.result
    if old.status != "ok":
        return f"it {'failed' if old.status == 'failed' else 'did not run'} in the old run"
    if new.status == "skipped":
        return f"it did not run in the new run ({new.reason})"
    # A script's settings are part of the code under test. A workload's define the work.
    defining = pair.ranking.comparison.workload_keys if pair.ranking.comparison else []
    exempt = {*pair.old.other_settings, *pair.new.other_settings}
    if new.primary_metric != "time_to_quality_s":  # Then nothing that is gated depends on it.
        exempt.add("target")
    keys = [key for key in defining if key not in exempt and pair.old.settings.get(key) != pair.new.settings.get(key)]
    return f"the work differs in {', '.join(keys)}" if keys else None


def _time_gate(pair: RowPair, level: float, limits: Thresholds) -> Gate:
    old, new = pair.old, pair.new
    metric = new.result.primary_metric
    if not metric or metric != old.result.primary_metric or not old.times or not new.times:
        return pair.gate(metric or "step_s", "not comparable", note="the runs did not time it in the same way")

    # Here a new machine is one more thing that could slow it, and no excuse.
    noise = (old.noise, new.noise) if old.shares_machine_with(new) else None
    speed = welch.speedup(old.times, new.times, level, noise, limits.drift)
    slower_by = 1 / speed.value - 1
    # A rate is judged as time, and shown as its own change.
    is_rate = pair.ranking.metric(metric).better == "higher"
    change = speed.value - 1 if is_rate else slower_by
    figures = {"old": old.value(metric), "new": new.value(metric), "change": change, "threshold": limits.time}
    if not speed.low or not speed.high:
        return pair.gate(metric, "unknown", note="one round gives no interval", **figures)

    time_bounds = (1 / speed.high - 1, 1 / speed.low - 1)
    low, high = (speed.low - 1, speed.high - 1) if is_rate else time_bounds
    machine_slower_by = new.noise.slowdown_since(old.noise) - 1 if noise else 0
    note = None
    if min(machine_slower_by, slower_by) > limits.time:
        note = f"the machine itself was up to {machine_slower_by:.0%} slower"
    return pair.gate(metric, outcome_of(slower_by, *time_bounds, limits.time), low=low, high=high, note=note, **figures)


def _memory_gates(pair: RowPair, level: float, limits: Thresholds) -> Iterator[Gate]:
    for metric in MEMORY_METRICS:
        before = pair.old.readings(metric)
        after = pair.new.readings(metric)
        if not before or not after:
            continue
        change, low, high = [factor - 1 for factor in welch.ratio(before, after, level, limits.drift)]
        means = {"old": statistics.geometric_mean(before), "new": statistics.geometric_mean(after)}
        is_small = abs(means["new"] - means["old"]) < LEAST_MEMORY_BYTES
        outcome = "unchanged" if is_small else outcome_of(change, low, high, limits.memory)
        note = "by less than 10 MB" if is_small and abs(change) > limits.memory else None
        yield pair.gate(metric, outcome, change=change, low=low, high=high, threshold=limits.memory, note=note, **means)


def _quality_gate(pair: RowPair, before: Quality, after: Quality, level: float, limits: Thresholds) -> Gate:
    spec = after.spec
    old = statistics.fmean(before.values)
    new = statistics.fmean(after.values)
    if after.is_score:
        scale: float = 100 if max(before.values + after.values) > 1 else 1  # A script may report percent.
    else:
        scale = abs(old) or abs(new)
    share, drift = limits.quality, welch.QUALITY_DRIFT
    if spec.unit in ("s", "B") or spec.is_rate:  # It wanders as the harness's own times and sizes do.
        share, drift = (limits.memory if spec.unit == "B" else limits.time), limits.drift
    threshold = scale * share
    change, low, high = welch.difference(before.values, after.values, level, scale * drift)

    if spec.better == "higher":
        outcome = outcome_of(-change, -high, -low, threshold)
    else:
        outcome = outcome_of(change, low, high, threshold)
    note = None
    if not spec.better and outcome != "unchanged":
        outcome = "unknown"
        note = "nobody said which way is better. Declare it in the workload's `metrics`, or with `trial.define_metric`"
    figures = {"old": old, "new": new, "change": change, "low": low, "high": high, "threshold": threshold}
    return pair.gate(spec.name, outcome, note=note, **figures)
