"""The search for the largest batch that fits: doubling, then halving the gap."""

from __future__ import annotations

from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.results import Metric

#: Each try costs a start-up and a compilation, so the search ends within this share of the limit.
RESOLUTION = 1 / 8


def next_batch_size(contender: Contender, ledger: TrialIndex, most: int) -> int | None:
    fits, fails = _bounds(contender, ledger)
    if fails is None:
        return min(2 * fits, most) if fits < most else None
    return (fits + fails) // 2 if fails - fits > max(1, RESOLUTION * fits) else None


def largest_batch(contender: Contender, ledger: TrialIndex) -> Metric | None:
    """The limit lies from the size that fitted to just below the one that did not."""
    if not ledger.of(contender, "batch"):
        return None
    fits, fails = _bounds(contender, ledger)
    return Metric(value=fits, low=fits, high=fails - 1) if fails else Metric(value=fits)


def _bounds(contender: Contender, ledger: TrialIndex) -> tuple[int, int | None]:
    tried = {contender.params["batch_size"]: not ledger.failure(contender)}
    tried |= {trial.work["batch_size"]: trial.work["fits"] for trial in ledger.of(contender, "batch")}
    fails = min((size for size, fits in tried.items() if not fits), default=None)
    return max((size for size, fits in tried.items() if fits), default=0), fails
