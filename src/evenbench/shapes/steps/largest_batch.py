"""The search for the largest batch that fits: doubling, then halving the gap."""

from __future__ import annotations

from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.results import Metric

#: Each try costs a start-up and a compilation, so the search ends within this share of the limit.
RESOLUTION = 1 / 8


def next_batch_size(contender: Contender, index: TrialIndex, most: int) -> int | None:
    fits, fails = _bounds(contender, index)
    if fails is None:
        return min(2 * fits, most) if fits < most else None
    return (fits + fails) // 2 if fails - fits > max(1, RESOLUTION * fits) else None


def largest_batch(contender: Contender, index: TrialIndex) -> Metric | None:
    """Return the largest batch. The limit lies from the size that fitted to just below the one that did not."""
    if not index.of(contender, "batch"):
        return None
    fits, fails = _bounds(contender, index)
    return Metric(value=fits, low=fits, high=fails - 1) if fails else Metric(value=fits)


def _bounds(contender: Contender, index: TrialIndex) -> tuple[int, int | None]:
    """Return the largest size that fitted, and the smallest that did not."""
    tried = {contender.params["batch_size"]: not index.failure(contender)}
    tried |= {trial.work["batch_size"]: trial.work["fits"] for trial in index.of(contender, "batch")}
    fails = min((size for size, fits in tried.items() if not fits), default=None)
    return max((size for size, fits in tried.items() if fits), default=0), fails
