"""Whether, and when, graded trials reached the study's target quality."""

from __future__ import annotations

from evenbench.records.plan import Comparison
from evenbench.records.trials import Trial


def first_reached_s(comparison: Comparison, trial: Trial) -> float | None:
    return next((grade.train_s for grade in trial.grades if comparison.reaches_target(grade.quality)), None)


def missed_target(comparison: Comparison, trials: list[Trial]) -> list[Trial]:
    """Return the graded ones that never reached it."""
    if not comparison.quality_target:
        return []
    return [trial for trial in trials if trial.grades and first_reached_s(comparison, trial) is None]


def reached_target(comparison: Comparison, full: list[Trial]) -> bool | None:
    """Say whether every full trial reached it. None if that is not known."""
    if not comparison.quality_target or not any(trial.grades for trial in full):
        return None
    missed = missed_target(comparison, full)
    if missed and all(trial.wall_s is None for trial in missed):  # They were cut short.
        return None
    return not missed


def target_warnings(comparison: Comparison, full: list[Trial]) -> list[str]:
    missed = missed_target(comparison, full)
    if not missed:
        return []
    when = "" if len(missed) == len(full) else f" in {len(missed)} of {len(full)} full trials"
    return [f"it never reached the target {comparison.quality_metric} of {comparison.quality_target:g}{when}."]
