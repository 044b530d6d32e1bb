"""How far a contender's updates lie from the baseline's over a run, and how far rounding alone would take them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evenbench.check.alignment import Alignment, Interval, Lengths, Pair
from evenbench.check.tensor_files import Array
from evenbench.check.track import Track
from evenbench.records.checks import Agreement

#: No limit is tighter than this: honest float32 implementations differ by up to a third of it in their first steps.
TOLERANCE = 3e-3
#: A tensor that moves less than this share of the model's typical step is judged against that share.
FLOOR_SHARE = 1e-3
LOW_PRECISION_FLOOR_SHARE = 0.05
#: By how much of themselves a twin's weights are off, at most. For float32 it is 64 rounding errors, so that the twin
#: nearly always tips a ReLU over before an honest contender does. For the others it is one.
NUDGES = {"fp32": 2.0**-18, "tf32": 2.0**-11, "fp16": 2.0**-11, "bf16": 2.0**-8}
#: A limit is this many times the twin's distance.
HEADROOM = 4.0
#: The error of a tensor with fewer values scatters more.
STEADY_COUNT = 256
#: A limit takes in the twin's distances this many samples earlier and later.
NEIGHBOURS = 2
#: Adam's first updates hold little but signs. A lower precision flips or loses those of the smallest gradients,
#: while a twin may flip none. So these steps' limits allow for so many flips, or for this share if that is more.
SIGN_LIKE_STEPS = 2
FLIPS = 8
FLIPPED_SHARE = 0.005
#: Under a looser limit, hardly any mistake would show.
USELESS_LIMIT = 0.6


@dataclass(frozen=True)
class Distances:
    """Each tensor's relative error in each interval."""

    errors: Array
    #: The tensors that either side moved, and that may decide.
    deciding: Array
    #: The intervals in which the baseline moved enough to prove anything.
    has_moved: Array

    @property
    def typical(self) -> Array:
        """The median tensor's, by interval."""
        return medians(self.errors, self.deciding)


def medians(values: Array, chosen: Array) -> Array:
    return np.array([np.median(row[mask]) if mask.any() else 0.0 for row, mask in zip(values, chosen, strict=True)])


def agreement_of(precision: str, has_error: bool) -> Agreement:
    if not has_error:
        return "exact"
    return "rounding" if precision == "fp32" else "precision"


def floor_share(tolerance: float, precision: str) -> float:
    if tolerance > TOLERANCE:
        return tolerance
    return FLOOR_SHARE if precision == "fp32" else LOW_PRECISION_FLOOR_SHARE


def floors_of(aligned: Alignment, lengths: Lengths, share: float) -> Array:
    moving = aligned.is_trained & (lengths.u > 0)
    typical = np.sqrt(np.sum(lengths.u[moving] ** 2) / max(1, aligned.counts[moving].sum()))
    return np.asarray(share * typical * np.sqrt(aligned.counts))


def measure(aligned: Alignment, intervals: list[Interval], tolerance: float, share: float) -> Distances:
    errors = np.zeros((len(intervals), len(aligned.pairs)))
    deciding = np.zeros(errors.shape, bool)
    has_moved = np.zeros(len(intervals), bool)
    for index, interval in enumerate(intervals):
        lengths = aligned.lengths(interval)
        scale = np.maximum.reduce([lengths.u, floors_of(aligned, lengths, share), lengths.rounding / tolerance])
        errors[index] = lengths.r / np.where(scale > 0, scale, np.maximum(lengths.v, 1e-300))
        deciding[index] = aligned.is_trained & ((lengths.u > 0) | (lengths.v > 0))
        has_moved[index] = aligned.has_moved(lengths)
    return Distances(errors, deciding, has_moved)


def measured_limits(
    aligned: Alignment, twin: Track, intervals: list[Interval], tolerance: float, precision: str
) -> Array:
    """Return each tensor's limit in each interval. It is infinite where the twin did not get to."""
    with_twin = Alignment(aligned.baseline, twin, [Pair(pair.name, pair.name) for pair in aligned.pairs])
    reached = [interval for interval in intervals if set(interval) <= twin.moved.keys()]
    of_twin = measure(with_twin, reached, tolerance, floor_share(tolerance, precision))
    scatter = np.sqrt(np.maximum(1, STEADY_COUNT / aligned.counts))
    errors = np.maximum(of_twin.errors, of_twin.typical[:, None] * scatter)
    # A lower precision errs afresh in every step, as does a twin that is nudged at every sample.
    forgets = precision != "fp32" and twin.notes.can_set
    limits = np.full((len(intervals), len(aligned.pairs)), np.inf)
    rows = {interval: row for row, interval in enumerate(intervals)}
    for index, interval in enumerate(reached):
        first = max(0, index - NEIGHBOURS) if forgets else 0
        limits[rows[interval]] = np.maximum(tolerance, HEADROOM * errors[first : index + NEIGHBOURS + 1].max(axis=0))
    if precision != "fp32":
        first_rows = [rows[reached[index]] for index in np.flatnonzero(of_twin.has_moved)[:SIGN_LIKE_STEPS]]
        flipped = np.maximum(FLIPPED_SHARE, FLIPS / aligned.counts)
        limits[first_rows] = np.hypot(limits[first_rows], 2 * np.sqrt(flipped))
    return limits
