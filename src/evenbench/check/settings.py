"""The check of settings as they are written, for what no trial's evidence would show."""

from __future__ import annotations

from evenbench.records.plan import Comparison, Contender


def differing_settings(comparison: Comparison, baseline: Contender, contender: Contender) -> list[str]:
    """Name the workload's settings that define the work, and in which the two differ."""
    return [key for key in comparison.work_keys if baseline.params.get(key) != contender.params.get(key)]
