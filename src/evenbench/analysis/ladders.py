"""The time to a target quality, from a full job and the shorter ones that followed it."""

from __future__ import annotations

from evenbench.records.trials import Trial


def time_to_target(ladder: list[Trial], target: float | None) -> float | None:
    """Interpolate, in the logarithm of time, between the shortest job that reached it and the next, which did not."""
    grades = [trial.grades[-1] for trial in ladder if trial.grades]
    reached = [grade for grade in grades if target and grade.quality >= target]
    if not target or not reached or ladder[-1].has_shorter:
        return None
    above, below = reached[-1], grades[-1]
    if below is above or below.train_s >= above.train_s:
        return above.train_s
    share = (target - below.quality) / (above.quality - below.quality)
    return float(below.train_s * (above.train_s / below.train_s) ** share)
