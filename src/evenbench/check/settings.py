"""The check of settings as they are written, for what no trial's evidence would show."""

from __future__ import annotations

from evenbench.records.checks import Check
from evenbench.records.plan import Comparison, Contender


def differing_settings(keys: list[str], baseline: Contender, contender: Contender) -> list[str]:
    """Name those in which the two differ. One that either leaves unstated, as a log's facts may be, is not known to."""
    stated = [key for key in keys if key in baseline.params and key in contender.params]
    return [key for key in stated if baseline.params[key] != contender.params[key]]


def with_settings(check: Check, comparison: Comparison, baseline: Contender, contender: Contender) -> Check:
    """Turn a check to `different` if a setting that defines the work differs, and the study does not mean it to."""
    if check.status == "different" or baseline.check != "auto" or contender.check != "auto":
        return check
    keys = comparison.work_keys
    if check.status != "same" or check.by == "quality":  # Only equal steps show that two paths lead to equal files.
        keys = keys + comparison.path_keys
    if not (differing := differing_settings(keys, baseline, contender)):
        return check
    hint = f"its {differing[0]} setting is not {baseline.name}'s. If that is on purpose, say `check: quality`."
    return check.model_copy(update={"status": "different", "cause": "settings", "hint": hint})
