"""The time to a target quality, from a full job and the shortened ones that followed it."""

from __future__ import annotations

from evenbench.records.plan import Comparison
from evenbench.records.trials import Trial


def time_to_target(comparison: Comparison, runs: list[Trial]) -> float | None:
    """Interpolate, in the logarithm of time, between the shortest job that reached it and the next, which did not.

    If every job reached it, it may have been reached at any earlier time, so there is none.
    """
    grades = [trial.grades[-1] for trial in runs if trial.grades]
    reaching = [grade for grade in grades if comparison.reaches_target(grade.quality)]
    if not comparison.quality_target or not reaching or runs[-1].has_shorter:
        return None
    reached = reaching[-1]
    missed = grades[-1]
    if missed is reached:
        return None
    if missed.train_s >= reached.train_s:
        return reached.train_s
    share = (comparison.quality_target - missed.quality) / (reached.quality - missed.quality)
    return float(missed.train_s * (reached.train_s / missed.train_s) ** share)
