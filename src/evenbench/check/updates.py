"""Compares one trial of a contender with one of the baseline: did the same steps move the weights the same way?"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from evenbench.check import starts
from evenbench.check.alignment import Alignment, Pair
from evenbench.check.course import FIRST_STEPS, MARGINAL, Course
from evenbench.check.diagnosis import Cause, Context, diagnose, diagnose_late
from evenbench.check.distances import USELESS_LIMIT, agreement_of, measured_limits
from evenbench.check.journals import Journals, Mismatch, last_setting
from evenbench.check.track import Evidence, Track, coarsest
from evenbench.check.zero_biases import begins_in_zero_biases
from evenbench.records.checks import UpdateCheck
from evenbench.records.plan import Checking
from evenbench.util.units import count_of

#: Updates this close come from the same arithmetic.
IDENTICAL = 1e-6
#: In one step, rounding does not change a loss by this share.
LEAP = 1e-4
#: Gradients whose lengths differ by this factor are not the same, even if Adam makes the same updates of them.
GRADIENT_FACTOR = 1.2
#: The same where the updates match within the tolerance. A tipped ReLU shows more in one gradient than in them.
FINE_GRADIENT_FACTOR = 1.01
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
    #: True if they differ as two algorithms for a convolution can, in biases that started at zero.
    is_in_zero_biases: bool = False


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
    updates = _Updates(checking, baseline, contender, aligned, in_spots)
    found = updates.judge(twin_of)
    return replace(found, is_in_zero_biases=begins_in_zero_biases(updates.course))


def unchecked(cause: str, hint: str) -> UpdateCheck:
    return UpdateCheck(status="unchecked", cause=cause, hint=hint)


class _Updates:
    """Judges two tracks with the same start. A `row` is one of their course's intervals."""

    def __init__(
        self, checking: Checking, baseline: Evidence, contender: Evidence, aligned: Alignment, in_spots: bool
    ) -> None:
        assert baseline.loop and contender.loop
        self.baseline = baseline
        self.aligned = aligned
        self.course = Course(checking, aligned, coarsest(baseline.precision, contender.precision), in_spots)
        self.journals = Journals(baseline, contender)
        ranks = max(baseline.loop.ranks, contender.loop.ranks)
        self.context = Context(baseline.name, baseline.loop.batch_size, ranks, baseline.params)

    def judge(self, twin_of: TwinOf) -> Finding:
        course = self.course
        if not course.moving:
            return Finding(self._without_movement())
        if course.first and course.first_over_limit() is not None:
            course.set_noise_aside()
        departure = course.first_over_limit()
        if plain := self._plain_mistake(departure):
            return plain
        if departure is None:
            return self._agreement()

        twin = twin_of(course.precision)
        if twin is not None:
            course.limits = measured_limits(self.aligned, twin, course.intervals, course.tolerance, course.precision)
        elif course.is_calibrated:
            course.limits[max(departure, max(course.first, default=-1) + 1) :] = np.inf
        else:
            return Finding(self._without_limit())
        row = course.first_over_limit()
        if row is not None:
            return self._divergence(row, departure)
        cause = self._late_pattern(departure) if self._is_abrupt(departure) else None
        if cause:
            return self._different(departure, cause.word, cause.hint, is_certain=self._drew_alike(departure))
        if self._is_abrupt(departure) and not course.errors[:departure].any():
            # They were identical to the bit, so rounding had no start. Spot checks may still clear it.
            cause = self._other_gradient(departure, course.tolerance)
            return self._different(departure, cause.word, cause.hint, False, is_marginal=twin is not None)
        return self._agreement()

    # Where they diverge.

    def _plain_mistake(self, departure: int | None) -> Finding | None:
        """Return what needs no twin: an exact pattern in the first steps, or a change that the journal shows."""
        course = self.course
        if not course.is_calibrated or self.journals.has_skipped_steps:
            return None
        if scaled := self._gradient_scale():
            return scaled
        if course.first and (departure is None or departure > course.first[-1]):
            # A small decay hides under the tolerance, but nothing else lies exactly along the weights.
            decay = self._first_pattern() if course.errors[course.first[0]].any() else None
            if decay and decay.exact and decay.word == "weight-decay":
                return self._different(course.first[0], decay.word, decay.hint, is_certain=True)
        if departure is None:
            return None
        mismatch = self._mismatch(departure)
        if departure in course.first:
            cause = self._first_pattern()
            is_gross = course.typical[departure] > course.tolerance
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
        course = self.course
        row = int(np.argmax(np.where(course.deciding, course.errors, 0).any(axis=1)))
        first, clear = self.journals.first_other_loss(0), self.journals.first_other_loss(LEAP)
        if row <= course.moving[0] or not first or first != clear or first[0] <= course.intervals[row][0]:
            return None
        step = first[0]
        mismatch = self._mismatch(row)
        if not self.journals.drew_alike(step) or (mismatch and mismatch.agreed_before):
            return None
        # Another loss shows at its own step, and another update at the next.
        cause = self._late_pattern(departure) or self._other_gradient(departure)
        found_step, cause = self._by_loss(departure) or (max(step - 1, course.intervals[row][0] + 1), cause)
        if mismatch:  # It had no effect until now.
            cause = Cause(mismatch.cause, f"{mismatch.hint} That first shows at step {found_step}.")
        is_certain = self.journals.sees_dice or step <= FIRST_STEPS  # No evaluation shifts random numbers so soon.
        return self._different(departure, cause.word, cause.hint, is_certain, step=found_step)

    def _divergence(self, row: int, departure: int, is_certain: bool = False) -> Finding:
        course = self.course
        is_at_start = course.is_at_start(row)
        mismatch = self._mismatch(row)
        pattern = self._first_pattern() if row in course.first else self._late_pattern(row)
        if mismatch and mismatch.cause == "batches" and is_at_start and pattern and pattern.exact:
            mismatch = None
        if mismatch and (mismatch.agreed_before or is_at_start or not pattern):
            is_certain |= not is_at_start and self._is_plain_change(mismatch)
            return self._different(row, mismatch.cause, mismatch.hint, is_certain, step=mismatch.step)
        if pattern and pattern.exact:
            is_certain |= self._drew_alike(row)
            return self._different(row, pattern.word, pattern.hint, is_certain)

        worst = course.worst(row)
        # Chaos that the twin shows only a little later may have reached this contender first.
        is_chaotic = bool(course.typical_limits[row : row + 5].max() > max(0.1, 3 * course.typical_limits[row]))
        is_marginal = course.errors[row, worst] < max(MARGINAL, 2 * course.limits[row, worst])
        is_marginal = bool(is_marginal or (is_chaotic and not is_at_start))
        vague = self._scaled_gradient(row, GROSS_GRADIENT_FACTOR) or pattern or self._other_gradient(row)
        step, cause = self._by_loss(departure) or (None, vague)
        is_certain = not (is_at_start or is_marginal) and self.journals.sees_dice and self._drew_alike(row)
        return self._different(row, cause.word, cause.hint, is_certain, is_marginal, step)

    def _mismatch(self, row: int) -> Mismatch | None:
        """Return the journals' best explanation of a divergence in this interval."""
        course = self.course
        by_then = [mismatch for mismatch in self.journals.mismatches if mismatch.step <= course.intervals[row][1]]
        if self._has_other_batches(row):  # Which explain more than another class's name.
            by_then = [mismatch for mismatch in by_then if not mismatch.only_explains]
        changes = [mismatch for mismatch in by_then if mismatch.agreed_before]
        return next(iter(by_then if row in course.first else changes or by_then), None)

    def _by_loss(self, departure: int) -> tuple[int, Cause] | None:
        """Blame the forward pass where the loss jumps away while the weights still agree."""
        course = self.course
        fine, coarse = (1e-5, 1e-3) if course.precision == "fp32" else (0.02, 0.02)
        first, clear = self.journals.first_other_loss(fine), self.journals.first_other_loss(coarse)
        if not first or first != clear:
            return None
        step, ours, theirs = first
        before, after = course.intervals[departure]
        is_at_first_update = step == before + 1
        if not before < step <= after or not (is_at_first_update or not math.isclose(ours, theirs, rel_tol=0.05)):
            return None
        hint = (
            f"step {step}: its loss is {theirs:.5g}, and {self.baseline.name}'s {ours:.5g}. Compare the loss and its "
            "weighting, the labels, the masks, the layers, and what is done to the weights between steps."
        )
        return step, Cause("loss", hint, exact=False)

    def _other_gradient(self, row: int, limit: float | None = None) -> Cause:
        course = self.course
        before, after = course.intervals[row]
        worst = course.worst(row)
        when = f"step {after}" if after == before + 1 else f"steps {before + 1:,} to {after:,}"
        hint = (
            f"{when}: the update of {self.aligned.pairs[worst].other} is {course.errors[row, worst]:.1%} off, where "
            f"rounding explains {limit or course.limits[row, worst]:.1%}. What changes there: the loss, clipping, the "
            "optimiser's state, or gradients that are kept?"
        )
        return Cause("gradient", hint, exact=False)

    def _gradient_scale(self) -> Finding | None:
        """Find gradients of another length while the updates are still close, as Adam keeps them."""
        course = self.course
        if "adam" not in str(last_setting(self.baseline, "optimiser", "")).lower():
            return None
        for row, typical in enumerate(course.typical):
            if typical > MARGINAL:
                break
            if typical < course.tolerance:
                cause = self._scaled_gradient(row, FINE_GRADIENT_FACTOR + 10 * typical)
            else:
                cause = self._scaled_gradient(row, GRADIENT_FACTOR) if row in course.first else None
            if cause:
                return self._different(row, cause.word, cause.hint, is_certain=True)
        return None

    def _scaled_gradient(self, row: int, least_factor: float) -> Cause | None:
        step = self.course.intervals[row][1]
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
        course = self.course
        return diagnose([course.differences(row) for row in course.first], self.context)

    def _late_pattern(self, row: int) -> Cause | None:
        course = self.course
        rows = range(row, min(row + 2, len(course.intervals)))
        limits = course.limits if np.isfinite(course.limits[row]).all() and not self._is_abrupt(row) else None
        return diagnose_late([course.differences(each, limits) for each in rows], self.context)

    def _is_abrupt(self, row: int) -> bool:
        course = self.course
        return row > course.moving[0] and course.typical[row - 1] <= IDENTICAL and course.errors[row].max() > MARGINAL

    def _has_other_batches(self, row: int) -> bool:
        mismatch = self.journals.first("batches")
        return mismatch is not None and mismatch.step <= self.course.intervals[row][1]

    def _drew_alike(self, row: int) -> bool:
        return self.journals.drew_alike(self.course.intervals[row][1])

    # Results.

    def _different(
        self, row: int, cause: str, hint: str, is_certain: bool, is_marginal: bool = False, step: int | None = None
    ) -> Finding:
        course = self.course
        before, after = course.intervals[row]
        check = course.check(row, status="different", cause=cause, hint=hint, step=step or after)
        return Finding(check, is_certain, is_marginal and not is_certain, course.is_at_start(row), agreed_until=before)

    def _agreement(self) -> Finding:
        course = self.course
        typical = course.typical
        limits = course.typical_limits
        worst = np.where(course.deciding, course.errors, 0).max(axis=1)
        is_close = np.where(np.isfinite(limits), typical, np.maximum.accumulate(worst)) <= course.tolerance
        is_useful = (limits < USELESS_LIMIT) | is_close
        useful = [row for row in course.moving if is_useful[row]]
        if len(useful) < min(FIRST_STEPS, len(course.moving)):
            return Finding(self._without_limit())
        shown = max(useful, key=course.share_of_limit)
        agreement = agreement_of(course.precision, has_error=bool(course.errors[course.deciding].any()))
        is_whole = useful[-1] == course.moving[-1]
        until = course.intervals[useful[-1]][1]
        check = course.check(shown, status="same", agreement=agreement, covered=course.tensors_covered())
        stays_close = is_whole and bool(typical[course.moving].max() <= MARGINAL)
        apart = [row for row in course.moving if typical[row] > course.tolerance]
        close_until = course.intervals[apart[0]][0] if apart else until
        return Finding(check, agreed_until=until, close_until=close_until, is_close=stays_close)

    def _without_movement(self) -> UpdateCheck:
        course = self.course
        if course.precision != "fp32" or not course.intervals:
            return self._without_limit()
        hint = (
            f"{self.baseline.name}'s weights moved too little in {count_of(course.intervals[-1][1], 'step')} to prove "
            "anything. Is the learning rate tiny, or does `weights` return a stale copy?"
        )
        return unchecked("too-little-moved", hint)

    def _without_limit(self) -> UpdateCheck:
        course = self.course
        if course.precision == "fp32":
            hint = f"{self.baseline.name} does not repeat its own updates, so they set no limit."
            return unchecked("no-limit", f"{hint} Does it take a seed from the clock, or race between threads?")
        return unchecked(
            "no-limit", f"in {course.precision}, rounding alone moves its updates as far as a mistake would."
        )
