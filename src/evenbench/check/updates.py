"""Compares one trial of a contender with one of the baseline: did the same steps move the weights the same way?"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenbench.check import starts
from evenbench.check.alignment import Alignment, Pair
from evenbench.check.diagnosis import Cause, Context, diagnose, diagnose_late, list_names
from evenbench.check.differences import Difference, differences, noise_only
from evenbench.check.distances import TOLERANCE, USELESS_LIMIT, floor_share, measure, measured_limits, medians
from evenbench.check.journals import Journals, Mismatch, last_setting
from evenbench.check.track import Evidence, Track, coarsest
from evenbench.records.checks import Distance, TensorFigure, UpdateCheck
from evenbench.records.plan import Checking
from evenbench.util.units import count_of

#: In so many first steps, rounding can't yet have grown past the tolerance.
FIRST_STEPS = 2
#: Up to this error, a miss with no exact pattern may be one ReLU or max-pool that rounding tipped over.
MARGINAL = 0.03
#: Updates this close come from the same arithmetic.
IDENTICAL = 1e-6
#: In one step, rounding does not change a loss by this share.
LEAP = 1e-4
#: Gradients whose lengths differ by this factor are not the same, even if Adam makes the same updates of them.
GRADIENT_FACTOR = 1.2
#: Past this factor, what else differs in the updates hardly matters.
GROSS_GRADIENT_FACTOR = 10
#: Runs a twin of the baseline, nudged as this precision rounds. None if its weights can't be reached.
TwinOf = Callable[[str], Track | None]


@dataclass(frozen=True)
class Finding:
    check: UpdateCheck
    #: True if neither other random numbers nor chaos could explain a difference.
    is_certain: bool = False
    is_marginal: bool = False
    #: True if they differ from their first updates on.
    is_at_start: bool = False
    #: The last step up to which the updates were shown to agree.
    agreed_until: int = 0
    #: The last step up to which they were within the tolerance, with no need of a twin.
    close_until: int = 0
    #: True if they stayed so close to the end that a late mistake would have shown.
    is_close: bool = False


def compare_updates(
    checking: Checking,
    baseline: Evidence,
    contender: Evidence,
    twin_of: TwinOf,
    in_spots: bool = False,
    pairs: list[Pair] | None = None,
) -> Finding:
    """`in_spots` says that both were put back to their initial weights after most steps."""
    aligned = Alignment(baseline.track, contender.track, pairs)
    unlike = starts.other_names(baseline.track, contender.track, baseline.name) if checking.tolerances else None
    unlike = unlike or starts.unmatched(aligned, baseline.name)
    if unlike:
        return Finding(unlike, is_certain=unlike.status == "different", is_at_start=True)
    return _Updates(checking, baseline, contender, aligned, in_spots).judge(twin_of)


def unchecked(cause: str, hint: str) -> UpdateCheck:
    return UpdateCheck(status="unchecked", cause=cause, hint=hint)


class _Updates:
    """Two tracks with the same start. Rows of `errors` and `limits` are intervals, and columns are tensors."""

    def __init__(
        self, checking: Checking, baseline: Evidence, contender: Evidence, aligned: Alignment, in_spots: bool
    ) -> None:
        assert baseline.loop and contender.loop
        self.baseline = baseline
        self.aligned = aligned
        self.in_spots = in_spots
        self.journals = Journals(baseline, contender)
        ranks = max(baseline.loop.ranks, contender.loop.ranks)
        self.context = Context(baseline.name, baseline.loop.batch_size, ranks, baseline.params)
        self.precision = coarsest(baseline.precision, contender.precision)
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

    def judge(self, twin_of: TwinOf) -> Finding:
        if not self.moving:
            return Finding(self._without_movement())
        if self.first and self._first_over_limit() is not None:
            self._set_noise_aside()
        departure = self._first_over_limit()
        if plain := self._plain_mistake(departure):
            return plain
        if departure is None:
            return self._agreement()

        twin = twin_of(self.precision)
        if twin is not None:
            self.limits = measured_limits(self.aligned, twin, self.intervals, self.tolerance, self.precision)
        elif self.is_calibrated:
            self.limits[max(departure, max(self.first, default=-1) + 1) :] = np.inf
        else:
            return Finding(self._without_limit())
        row = self._first_over_limit()
        if row is not None:
            return self._divergence(row, departure)
        cause = self._late_pattern(departure) if self._is_abrupt(departure) else None
        if cause:
            return self._different(departure, cause.word, cause.hint, is_certain=self._drew_alike(departure))
        if self._is_abrupt(departure) and not self.errors[:departure].any():
            # They were identical to the bit, so rounding had no start. Spot checks may still clear it.
            cause = self._other_gradient(departure, self.tolerance)
            return self._different(departure, cause.word, cause.hint, False, is_marginal=twin is not None)
        return self._agreement()

    # Where they diverge.

    def _first_over_limit(self) -> int | None:
        worst = np.where(self.deciding, self.errors, 0)
        is_over = np.asarray((worst > self.limits).any(axis=1))
        if self.in_spots:  # One tipped ReLU is forgotten by the next sample, and a mistake is not.
            is_gross = (worst > np.maximum(2 * self.limits, MARGINAL)).any(axis=1)
            is_over &= is_gross | np.append(is_over[1:], False)
        return int(np.argmax(is_over)) if is_over.any() else None

    def _plain_mistake(self, departure: int | None) -> Finding | None:
        """Return what needs no twin: an exact pattern in the first steps, or a change that the journal shows."""
        if not self.is_calibrated or self.journals.has_skipped_steps:
            return None
        if scaled := self._gradient_scale():
            return scaled
        if self.first and (departure is None or departure > self.first[-1]):
            # A small decay hides under the tolerance, but nothing else lies exactly along the weights.
            decay = self._first_pattern() if self.errors[self.first[0]].any() else None
            if decay and decay.exact and decay.word == "weight-decay":
                return self._different(self.first[0], decay.word, decay.hint, is_certain=True)
        if departure is None:
            return None
        mismatch = self._mismatch(departure)
        if departure in self.first:
            cause = self._first_pattern()
            is_gross = self._typical[departure] > self.tolerance
            is_noted = mismatch and is_gross and self._drew_alike(departure) and not self._has_other_batches(departure)
            if is_noted or (cause and cause.exact):
                return self._divergence(departure, departure, is_certain=True)
        elif mismatch and self._is_plain_change(mismatch):
            return self._divergence(departure, departure, is_certain=True)
        return self._break_from_identity(departure)

    def _is_plain_change(self, mismatch: Mismatch) -> bool:
        """Other random numbers may explain other batches, but no setting that changes before they are drawn."""
        by_step = mismatch.step if mismatch.cause in ("batches", "tokens") else mismatch.step - 1
        return mismatch.agreed_before and self.journals.drew_alike(by_step)

    def _break_from_identity(self, departure: int) -> Finding | None:
        """Two runs that agree to the bit don't part by rounding in one leap, however chaotic they are."""
        row = int(np.argmax(np.where(self.deciding, self.errors, 0).any(axis=1)))
        first, clear = self.journals.first_other_loss(0), self.journals.first_other_loss(LEAP)
        if row <= self.moving[0] or not first or first != clear or first[0] <= self.intervals[row][0]:
            return None
        step = first[0]
        if not self.journals.drew_alike(step) or self._mismatch(row):
            return None
        # Another loss shows at its own step, and another update at the next.
        cause = self._late_pattern(departure) or self._other_gradient(departure)
        found_step, cause = self._by_loss(departure) or (max(step - 1, self.intervals[row][0] + 1), cause)
        return self._different(departure, cause.word, cause.hint, is_certain=True, step=found_step)

    def _divergence(self, row: int, departure: int, is_certain: bool = False) -> Finding:
        is_at_start = row <= max(self.first, default=self.moving[0])
        mismatch = self._mismatch(row)
        pattern = self._first_pattern() if row in self.first else self._late_pattern(row)
        if mismatch and mismatch.cause == "batches" and is_at_start and pattern and pattern.exact:
            mismatch = None
        if mismatch and (mismatch.agreed_before or is_at_start or not pattern):
            is_certain |= not is_at_start and self._is_plain_change(mismatch)
            return self._different(row, mismatch.cause, mismatch.hint, is_certain, step=mismatch.step)
        if pattern and pattern.exact:
            is_certain |= self._drew_alike(row) and not self.journals.has_skipped_steps
            return self._different(row, pattern.word, pattern.hint, is_certain)

        worst = self._worst(row)
        # Chaos that the twin shows only a little later may have reached this contender first.
        is_chaotic = bool(self._typical_limits[row : row + 5].max() > max(0.1, 3 * self._typical_limits[row]))
        is_marginal = self.errors[row, worst] < max(MARGINAL, 2 * self.limits[row, worst])
        is_marginal = bool(is_marginal or (is_chaotic and not is_at_start))
        vague = self._scaled_gradient(row, GROSS_GRADIENT_FACTOR) or pattern or self._other_gradient(row)
        step, cause = self._by_loss(departure) or (None, vague)
        is_certain = not (is_at_start or is_marginal) and self.journals.sees_dice and self._drew_alike(row)
        return self._different(row, cause.word, cause.hint, is_certain, is_marginal, step)

    def _mismatch(self, row: int) -> Mismatch | None:
        """Return the journals' best explanation of a divergence in this interval."""
        by_then = [mismatch for mismatch in self.journals.mismatches if mismatch.step <= self.intervals[row][1]]
        if self._has_other_batches(row):  # Which explain more than another class's name.
            by_then = [mismatch for mismatch in by_then if mismatch.cause != "optimiser"]
        changes = [mismatch for mismatch in by_then if mismatch.agreed_before]
        return next(iter(by_then if row in self.first else changes or by_then), None)

    def _by_loss(self, departure: int) -> tuple[int, Cause] | None:
        """Blame the forward pass where the loss jumps away while the weights still agree."""
        fine, coarse = (1e-5, 1e-3) if self.precision == "fp32" else (0.02, 0.02)
        first, clear = self.journals.first_other_loss(fine), self.journals.first_other_loss(coarse)
        if not first or first != clear:
            return None
        step, ours, theirs = first
        before, after = self.intervals[departure]
        is_at_first_update = step == before + 1
        if not before < step <= after or not (is_at_first_update or not math.isclose(ours, theirs, rel_tol=0.05)):
            return None
        hint = (
            f"step {step}: from the same weights, its loss is {theirs:.5g}, and {self.baseline.name}'s {ours:.5g}. "
            "Compare the loss and its weighting, the labels, the masks and the layers."
        )
        return step, Cause("loss", hint, exact=False)

    def _other_gradient(self, row: int, limit: float | None = None) -> Cause:
        before, after = self.intervals[row]
        worst = self._worst(row)
        when = f"step {after}" if after == before + 1 else f"steps {before + 1:,} to {after:,}"
        hint = (
            f"{when}: the update of {self.aligned.pairs[worst].other} is {self.errors[row, worst]:.1%} off, where "
            f"rounding explains {limit or self.limits[row, worst]:.1%}. What changes there: the loss, clipping, the "
            "optimiser's state, or gradients that are kept?"
        )
        return Cause("gradient", hint, exact=False)

    def _gradient_scale(self) -> Finding | None:
        """Find gradients of another length while the updates are still close, as Adam keeps them."""
        if "adam" not in str(last_setting(self.baseline, "optimiser", "")).lower():
            return None
        for row, typical in enumerate(self._typical):
            if typical > MARGINAL:
                break
            is_telling = row in self.first or typical < self.tolerance / 10
            cause = self._scaled_gradient(row, GRADIENT_FACTOR) if is_telling else None
            if cause:
                return self._different(row, cause.word, cause.hint, is_certain=True)
        return None

    def _scaled_gradient(self, row: int, least_factor: float) -> Cause | None:
        step = self.intervals[row][1]
        ours, theirs = self.aligned.baseline.notes.gradient_norms, self.aligned.contender.notes.gradient_norms
        factor = theirs[step] / ours[step] if step in ours and step in theirs else 1.0
        if max(factor, 1 / factor) <= least_factor:
            return None
        hint = (
            f"step {step}: its gradient is {factor:.3g} times as long as {self.baseline.name}'s. Is the loss summed, "
            "or not divided by the accumulated batches? Is the gradient clipped otherwise, or before it is unscaled?"
        )
        return Cause("gradient-scale", hint)

    def _first_pattern(self) -> Cause | None:
        return diagnose([self._differences(row) for row in self.first], self.context)

    def _late_pattern(self, row: int) -> Cause | None:
        rows = range(row, min(row + 2, len(self.intervals)))
        limits = self.limits if np.isfinite(self.limits[row]).all() and not self._is_abrupt(row) else None
        return diagnose_late([self._differences(each, limits) for each in rows], self.context)

    def _is_abrupt(self, row: int) -> bool:
        return row > self.moving[0] and self._typical[row - 1] <= IDENTICAL and self.errors[row].max() > MARGINAL

    def _has_other_batches(self, row: int) -> bool:
        mismatch = self.journals.first("batches")
        return mismatch is not None and mismatch.step <= self.intervals[row][1]

    def _drew_alike(self, row: int) -> bool:
        return self.journals.drew_alike(self.intervals[row][1])

    # Figures.

    @property
    def _typical(self) -> np.ndarray:
        return medians(self.errors, self.deciding)

    @property
    def _typical_limits(self) -> np.ndarray:
        return medians(self.limits, self.deciding)

    def _worst(self, row: int) -> int:
        """Return the tensor that is nearest to its limit, among those whose limit tells anything."""
        telling = self.deciding[row] & ((self.limits[row] < USELESS_LIMIT) | (self.errors[row] > self.limits[row]))
        among = telling if telling.any() else self.deciding[row]
        return int(np.argmax(np.where(among, self.errors[row] / np.minimum(self.limits[row], 1e9), -1)))

    def _differences(self, row: int, limits: np.ndarray | None = None) -> list[Difference]:
        of_row = np.full(len(self.aligned.pairs), self.tolerance) if limits is None else limits[row]
        if row in self.first:
            of_row = self.limits[row]
        found = differences(self.aligned, self.intervals[row], self.errors[row], of_row, self.share)
        for tensor in found:
            if tensor.pair in self.noise:
                tensor.role = "noise"
        return found

    def _set_noise_aside(self) -> None:
        self.noise = noise_only(self._differences(self.first[0]), self._differences(self.first[-1]))
        self.deciding &= np.array([pair not in self.noise for pair in self.aligned.pairs])

    @cached_property
    def _distances(self) -> list[Distance]:
        points = [(self.intervals[row][1], row, self._worst(row)) for row in self.moving]
        return [
            Distance(step=step, error=float(self.errors[row, worst]), limit=min(float(self.limits[row, worst]), 10.0))
            for step, row, worst in points
        ]

    def _figures(self, row: int) -> list[TensorFigure]:
        figures = []
        for tensor in self._differences(row):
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

    # Results.

    def _check(self, row: int, **fields: object) -> UpdateCheck:
        worst = self._worst(row)
        limit = float(self.limits[row, worst])
        figures = {"error": float(self.errors[row, worst]), "tolerance": limit if limit < np.inf else self.tolerance}
        evidence = {"by": "updates", "tensors": self._figures(row), "distances": self._distances}
        return UpdateCheck.model_validate(evidence | figures | fields)

    def _different(
        self, row: int, cause: str, hint: str, is_certain: bool, is_marginal: bool = False, step: int | None = None
    ) -> Finding:
        before, after = self.intervals[row]
        check = self._check(row, status="different", cause=cause, hint=hint, step=step or after)
        is_at_start = row <= max(self.first, default=self.moving[0])
        return Finding(check, is_certain, is_marginal and not is_certain, is_at_start, agreed_until=before)

    def _agreement(self) -> Finding:
        typical = self._typical
        limits = self._typical_limits
        worst = np.where(self.deciding, self.errors, 0).max(axis=1)
        is_close = np.where(np.isfinite(limits), typical, np.maximum.accumulate(worst)) <= self.tolerance
        is_useful = (limits < USELESS_LIMIT) | is_close
        useful = [row for row in self.moving if is_useful[row]]
        if len(useful) < min(FIRST_STEPS, len(self.moving)):
            return Finding(self._without_limit())
        shown = max(useful, key=lambda row: self.errors[row, self._worst(row)] / self.limits[row, self._worst(row)])
        agreement = "rounding" if self.precision == "fp32" else "precision"
        if not self.errors[self.deciding].any():
            agreement = "exact"
        is_whole = useful[-1] == self.moving[-1]
        until = self.intervals[useful[-1]][1]
        check = self._check(shown, status="same", agreement=agreement, covered=self._tensors_covered())
        stays_close = is_whole and bool(typical[self.moving].max() <= MARGINAL)
        apart = [row for row in self.moving if typical[row] > self.tolerance]
        close_until = self.intervals[apart[0]][0] if apart else until
        return Finding(check, agreed_until=until, close_until=close_until, is_close=stays_close)

    def _tensors_covered(self) -> str:
        pairs = self.aligned.pairs
        trained = [pairs[index].name for index in np.flatnonzero(self.deciding.any(axis=0))]
        values = count_of(sum(map(self.aligned.baseline.size, trained)), "value")
        text = f"{count_of(len(trained), 'trained tensor')} ({values}"
        if noise := [pair.name for pair in pairs if pair in self.noise]:
            text += f"; not {list_names(noise)}, with only rounding noise"
        return f"{text})"

    def _without_movement(self) -> UpdateCheck:
        if self.precision != "fp32" or not self.intervals:
            return self._without_limit()
        hint = (
            f"{self.baseline.name}'s weights moved too little in {count_of(self.intervals[-1][1], 'step')} to prove "
            "anything. Is the learning rate tiny, or does `weights` return a stale copy?"
        )
        return unchecked("too-little-moved", hint)

    def _without_limit(self) -> UpdateCheck:
        if self.precision == "fp32":
            hint = f"{self.baseline.name} does not repeat its own updates, so they set no limit."
            return unchecked("no-limit", f"{hint} Does it take a seed from the clock, or race between threads?")
        return unchecked(
            "no-limit", f"in {self.precision}, rounding alone moves its updates as far as a mistake would."
        )
