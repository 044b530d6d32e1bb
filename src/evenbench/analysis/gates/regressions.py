"""The gate between an old run and a new one, on time, memory and quality."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from evenbench.analysis.answers import MOST_FAILED
from evenbench.analysis.best import LEAST_MEMORY_BYTES
from evenbench.analysis.gates.changes import what_changed
from evenbench.analysis.merge_runs import settings_of
from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.analysis.stats import welch
from evenbench.errors import InputError
from evenbench.records.changes import Change, Gate, Outcome, Regressions

FALSE_ALARMS = 0.05
#: Time, memory and quality.
GATES_PER_ROW = 3


@dataclass(frozen=True)
class Thresholds:
    time: float = 0.05
    memory: float = 0.05
    quality: float = 0.01
    drift: float = welch.DRIFT


def level_for(rows: int) -> float:
    """Of a two-sided interval, so that all gates' upper sides together raise a false alarm in 5% of tries."""
    return 1 - 2 * FALSE_ALARMS / (GATES_PER_ROW * max(1, rows))


def outcome_of(worse_by: float, low: float, high: float, threshold: float) -> Outcome:
    if low > 0 and worse_by > threshold:
        return "regressed"
    if high < 0 and worse_by < -threshold:
        return "improved"
    return "unchanged" if abs(worse_by) <= threshold else "unknown"


def find_regressions(old: Analysis, new: Analysis, limits: Thresholds) -> Regressions:
    pairs = [(section, *pair) for before, section in _sections(old, new) for pair in _entries(before, section)]
    level = level_for(len(pairs))
    gates = [gate for section, before, after in pairs for gate in _gates(section, before, after, level, limits)]
    if all(gate.outcome == "not comparable" for gate in gates):
        why = next((gate.note for gate in gates), "they share no workload and contender")
        raise InputError(f"nothing in these runs can be compared: {why}. Run the same study twice.")
    matched = {entry for _, *both in pairs for entry in both}
    changes = what_changed(old.runs[0], new.runs[0], [(before, after) for _, before, after in pairs])
    for before_run, run in ((one, other) for one in old.runs[1:] for other in new.runs if one.site == other.site):
        moved = (change for change in what_changed(before_run, run, []) if change.kind == "machine")
        changes += (change.model_copy(update={"name": f"{run.site}: {change.name}"}) for change in moved)
    for findings, side in ((old, "old"), (new, "new")):
        alone = [(s.summary.title, e.label) for s in findings.sections for e in s.entries if e not in matched]
        changes += [Change(kind="contender", name=f"{title}: {name}", **{side: "present"}) for title, name in alone]
    warnings = old.warnings + new.warnings
    warnings += [f"{run.path} is not finished." for run in old.runs + new.runs if not run.complete]
    return Regressions(
        old=str(old.runs[0].known_as),
        new=str(new.runs[0].known_as),
        regressed=any(gate.outcome == "regressed" for gate in gates),
        gates=gates,
        changes=changes,
        warnings=warnings,
    )


def _sections(old: Analysis, new: Analysis) -> Iterator[tuple[ComparisonResult, ComparisonResult]]:
    unmatched = list(old.sections)
    for section in new.sections:
        if before := next((one for one in unmatched if one.summary.title == section.summary.title), None):
            unmatched = [one for one in unmatched if one is not before]
            yield before, section


def _entries(old: ComparisonResult, new: ComparisonResult) -> list[tuple[ResultRow, ResultRow]]:
    """Pair by name. A command is its own name, so commands that were edited pair in their order."""
    before, after = ({entry.label: entry for entry in section.entries} for section in (old, new))
    gone, come = (
        [
            entry
            for name, entry in own.items()
            if name not in other and entry.contender and entry.contender.command == name
        ]
        for own, other in ((before, after), (after, before))
    )
    edited = list(zip(gone, come, strict=True)) if len(gone) == len(come) else []
    return [(before[name], entry) for name, entry in after.items() if name in before] + edited


def _gates(
    section: ComparisonResult, old: ResultRow, new: ResultRow, level: float, limits: Thresholds
) -> Iterator[Gate]:
    def gate(metric: str, outcome: Outcome, **fields: object) -> Gate:
        names = {"comparison": section.summary.title, "contender": new.label, "metric": metric, "outcome": outcome}
        return Gate.model_validate(names | fields)

    if obstacle := _obstacle(section, old, new):
        yield gate("status", "not comparable", note=obstacle)
        return
    if new.row.status == "failed":
        yield gate("status", "regressed", note=f"it now fails: it {new.row.reason}")
        return
    if new.row.check.status == "different" != old.row.check.status:
        yield gate("check", "regressed", note=f"it now does different work: {new.row.check.hint}")

    if section.has_servers:
        before_share, share = (_failed_share(entry) for entry in (old, new))
        if share > before_share + MOST_FAILED:
            yield gate("status", "regressed", note=f"{share:.1%} of its requests now fail, against {before_share:.1%}")
        if new.has_no_capacity and old.row.reached_target:
            yield gate("status", "regressed", note="it now keeps the limits at no rate")

    if (primary := new.row.primary_metric) != old.row.primary_metric or not (primary and old.times and new.times):
        yield gate(primary or "step_s", "not comparable", note="the runs did not time it in the same way")
    else:
        # Here a new machine is one more thing that could slow it, and no excuse.
        weather = (old.weather, new.weather) if old.shares_machine_with(new) else None
        speed = welch.speedup(old.times, new.times, level, weather, limits.drift)
        figures = {"old": old.value(primary), "new": new.value(primary), "threshold": limits.time}
        change = 1 / speed.value - 1
        if speed.low and speed.high:
            low, high = 1 / speed.high - 1, 1 / speed.low - 1
            slowed = weather[1].slowdown_since(weather[0]) - 1 if weather else 0
            note = f"the machine itself was up to {slowed:.0%} slower" if min(slowed, change) > limits.time else None
            outcome = outcome_of(change, low, high, limits.time)
            if primary.endswith("_per_s"):  # Judged as time, and shown as the rate's own change.
                change, low, high = speed.value - 1, speed.low - 1, speed.high - 1
            yield gate(primary, outcome, change=change, low=low, high=high, note=note, **figures)
        else:
            change = speed.value - 1 if primary.endswith("_per_s") else change
            yield gate(primary, "unknown", change=change, note="one round gives no interval", **figures)

    for metric in ("peak_memory_bytes", "peak_gpu_memory_bytes"):
        before, after = ([peak for t in entry.full if (peak := getattr(t.usage, metric))] for entry in (old, new))
        if before and after:
            change, low, high = (factor - 1 for factor in welch.ratio(before, after, level, limits.drift))
            means = {"old": statistics.geometric_mean(before), "new": statistics.geometric_mean(after)}
            is_small = abs(means["new"] - means["old"]) < LEAST_MEMORY_BYTES
            outcome = "unchanged" if is_small else outcome_of(change, low, high, limits.memory)
            note = "by less than 10 MB" if is_small and abs(change) > limits.memory else None
            yield gate(metric, outcome, change=change, low=low, high=high, threshold=limits.memory, note=note, **means)

    metric = section.quality_metric
    before, after = old.qualities(metric), new.qualities(metric)
    if before and after:
        scale = 100 if max(before + after) > 1 else 1  # A script may report percent.
        change, low, high = welch.difference(before, after, level, scale * welch.QUALITY_DRIFT)
        means = {"old": statistics.fmean(before), "new": statistics.fmean(after), "threshold": scale * limits.quality}
        yield gate(
            metric, outcome_of(-change, -high, -low, means["threshold"]), change=change, low=low, high=high, **means
        )


def _failed_share(entry: ResultRow) -> float:
    failed = entry.value("requests_failed") or 0
    return failed / max(1, failed + (entry.value("requests_ok") or 0))


def _obstacle(section: ComparisonResult, old: ResultRow, new: ResultRow) -> str | None:
    if old.row.status != "ok":
        return f"it {'failed' if old.row.status == 'failed' else 'did not run'} in the old run"
    if new.row.status == "skipped":
        return f"it did not run in the new run ({new.row.reason})"
    before, after = settings_of(old), settings_of(new)
    # A script's settings are part of the code under test. A workload's define the work.
    defining = section.comparison.workload_keys if section.comparison else []
    keys = [key for key in defining if before.get(key) != after.get(key) and key != "target"]
    return f"the work differs in {', '.join(keys)}" if keys else None
