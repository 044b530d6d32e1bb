"""Signs that the machine disturbed a comparison's trials."""

from __future__ import annotations

from collections.abc import Iterable

from evenbench.records.index import TrialIndex
from evenbench.records.results import Result
from evenbench.util.units import format_seconds

MOSTLY_DISTURBED = "Other programs disturbed most turns. Close them, or count those too"

BUSY_CORES = 0.25
#: Of the time that the trials took.
THROTTLED_SHARE = 0.02


def other_load(index: TrialIndex) -> float | None:
    """Return the cores that other programs used during the trials, if that is enough to matter."""
    loads = [(trial.other_load, trial.spent_s) for trial in index.trials if trial.other_load is not None]
    seconds = sum(spent_s for _, spent_s in loads)
    load = sum(load * spent_s for load, spent_s in loads) / seconds if seconds > 1 else 0.0
    return load if load > BUSY_CORES else None


def machine_warnings(index: TrialIndex) -> list[str]:
    warnings = []
    if load := other_load(index):
        warnings.append(
            f"The machine was busy: other programs used {load:.1f} cores. On a quiet one the times, and even the "
            "speed-ups, may be far from these."
        )
    if any(trial.usage.reading("shared_gpus") for trial in index.trials):
        warnings.append(
            "Another program worked on the GPU, so times are inflated, and those trials have no energy or utilisation. "
            "End it, or choose a free GPU with CUDA_VISIBLE_DEVICES."
        )
    throttled_s = sum(trial.throttled_s or 0 for trial in index.trials)
    if throttled_s > THROTTLED_SHARE * index.spent_s > 0:
        warnings.append(f"A CPU quota throttled the trials for {format_seconds(throttled_s)}. Lower `threads`.")
    return warnings


def were_mostly_disturbed(results: Iterable[Result]) -> bool:
    """True if over half of their turns were left out."""
    return sum(2 * result.disturbed_turns - result.turns for result in results) > 0
