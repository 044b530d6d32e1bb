"""The settings that say what work a contender did."""

from __future__ import annotations

from typing import Any

from evenbench.records.plan import Comparison, Contender
from evenbench.records.stored import StoredRun


def work_settings(run: StoredRun, comparison: Comparison, contender: Contender) -> dict[str, Any]:
    """Return the settings that define a contender's work, with its data by hash and not by path."""
    if not comparison.workload:
        return dict(contender.params)
    left_out = {*comparison.not_work, *comparison.path_keys}
    settings = {key: value for key, value in contender.params.items() if key not in left_out}
    data = run.data.get(comparison.id)
    owner = comparison.contenders[0] if run.manifest.plan.tune else contender  # Variants have the baseline's data.
    hashes = data.sha256.get(owner.name) if data else None
    return settings | {comparison.path_keys[0]: hashes or f"unknown in {run.path}"}


def other_settings(comparison: Comparison, contender: Contender) -> dict[str, Any]:
    """Return the settings that say how it does that work."""
    return {key: value for key, value in contender.params.items() if key in comparison.not_work}
