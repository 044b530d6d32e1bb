"""Two tracks' errors and limits over a run, and the records that are kept of them."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from evenbench.check.alignment import Alignment, Pair
from evenbench.check.diagnosis import list_names
from evenbench.check.differences import Difference, differences, noise_only
from evenbench.check.distances import TOLERANCE, USELESS_LIMIT, floor_share, measure, medians
from evenbench.records.checks import Distance, TensorFigure, UpdateCheck
from evenbench.records.plan import Checking
from evenbench.util.units import count_of

#: In so many first steps, rounding can't yet have grown past the tolerance.
FIRST_STEPS = 2
#: Up to this error, a miss with no exact pattern may be one ReLU or max-pool that rounding tipped over.
MARGINAL = 0.03


class Course:
    """Rows of `errors`, `limits` and `deciding` are the intervals between samples, and columns are tensors."""

    def __init__(self, checking: Checking, aligned: Alignment, precision: str, in_spots: bool) -> None:
        self.aligned = aligned
        self.in_spots = in_spots
        self.precision = precision
        calibrated = {str(name): limit for name, limit in checking.tolerances.items()}
        #: True if the tolerance holds for the first steps without a twin.
        self.is_calibrated = self.precision == "fp32" or self.precision in calibrated
        self.tolerance = calibrated.get(self.precision, TOLERANCE)
        self.share = floor_share(self.tolerance, self.precision)
        self.intervals = aligned.intervals
        distances = measure(aligned, self.intervals, self.tolerance, self.share)
        self.errors = distances.errors
        self.deciding = distances.deciding
        self.moving: list[int] = np.flatnonzero(distances.has_moved).tolist()
        self.limits = np.full(self.errors.shape, self.tolerance)
        #: The first intervals with movement, as far as they are single steps.
        self.first = [row for row in self.moving[:FIRST_STEPS] if np.diff(self.intervals[row]) <= FIRST_STEPS]
        self.noise: set[Pair] = set()

    def is_at_start(self, row: int) -> bool:
        return row <= max(self.first, default=self.moving[0])

    def first_over_limit(self) -> int | None:
        worst = np.where(self.deciding, self.errors, 0)
        is_over = np.asarray((worst > self.limits).any(axis=1))
        if self.in_spots:  # One tipped ReLU is forgotten by the next sample, and a mistake is not.
            is_gross = (worst > np.maximum(2 * self.limits, MARGINAL)).any(axis=1)
            is_over &= is_gross | np.append(is_over[1:], False)
        return int(np.argmax(is_over)) if is_over.any() else None

    @property
    def typical(self) -> np.ndarray:
        return medians(self.errors, self.deciding)

    @property
    def typical_limits(self) -> np.ndarray:
        return medians(self.limits, self.deciding)

    def worst(self, row: int) -> int:
        """Return the tensor that is nearest to its limit, among those whose limit tells anything."""
        telling = self.deciding[row] & ((self.limits[row] < USELESS_LIMIT) | (self.errors[row] > self.limits[row]))
        among = telling if telling.any() else self.deciding[row]
        return int(np.argmax(np.where(among, self.errors[row] / np.minimum(self.limits[row], 1e9), -1)))

    def share_of_limit(self, row: int) -> float:
        worst = self.worst(row)
        return float(self.errors[row, worst] / self.limits[row, worst])

    def differences(self, row: int, limits: np.ndarray | None = None) -> list[Difference]:
        of_row = np.full(len(self.aligned.pairs), self.tolerance) if limits is None else limits[row]
        if row in self.first:
            of_row = self.limits[row]
        found = differences(self.aligned, self.intervals[row], self.errors[row], of_row, self.share)
        for tensor in found:
            if tensor.pair in self.noise:
                tensor.role = "noise"
        return found

    def set_noise_aside(self) -> None:
        self.noise = noise_only(self.differences(self.first[0]), self.differences(self.first[-1]))
        self.deciding &= np.array([pair not in self.noise for pair in self.aligned.pairs])

    @cached_property
    def _distances(self) -> list[Distance]:
        points = [(self.intervals[row][1], row, self.worst(row)) for row in self.moving]
        return [
            Distance(step=step, error=float(self.errors[row, worst]), limit=min(float(self.limits[row, worst]), 10.0))
            for step, row, worst in points
        ]

    def _figures(self, row: int) -> list[TensorFigure]:
        figures = []
        for tensor in self.differences(row):
            size = self.aligned.baseline.size(tensor.pair.name)
            whole = math.sqrt(size / tensor.size)
            figure = TensorFigure(
                name=tensor.pair.name,
                paired_with=tensor.pair.other,
                step=tensor.step,
                size=size,
                role=tensor.role,
                error=tensor.error,
                scale=tensor.scale,
                baseline_norm=whole * tensor.u,
                norm=whole * tensor.v,
            )
            figures.append(figure)
        return figures

    def check(self, row: int, **fields: object) -> UpdateCheck:
        worst = self.worst(row)
        limit = float(self.limits[row, worst])
        figures = {"error": float(self.errors[row, worst]), "tolerance": limit if limit < np.inf else self.tolerance}
        evidence = {"by": "updates", "tensors": self._figures(row), "distances": self._distances}
        return UpdateCheck.model_validate(evidence | figures | fields)

    def tensors_covered(self) -> str:
        pairs = self.aligned.pairs
        trained = [pairs[index].name for index in np.flatnonzero(self.deciding.any(axis=0))]
        values = count_of(sum(map(self.aligned.baseline.size, trained)), "value")
        text = f"{count_of(len(trained), 'trained tensor')} ({values}"
        if noise := [pair.name for pair in pairs if pair in self.noise]:
            text += f"; not {list_names(noise)}, with only rounding noise"
        return f"{text})"
