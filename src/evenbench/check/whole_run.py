"""Decides whether a contender did the baseline's work over the whole run, and asks for the trials that this takes.

The runs as they were timed settle most cases. Other random numbers or chaos call for untimed runs with randomness off,
in which the weights are put back after most steps, so that each is a fresh test.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

from evenbench.check.alignment import Alignment, namesakes
from evenbench.check.distances import FLOOR_SHARE, TOLERANCE, measure
from evenbench.check.journals import Journals, Mismatch
from evenbench.check.outputs import check_outputs
from evenbench.check.returned_rows import check_returned_rows, has_returned_rows
from evenbench.check.track import Evidence, Track
from evenbench.check.updates import Finding, compare_updates, unchecked
from evenbench.check.zero_biases import LIFTED_BIAS, has_convolution, zero_biases
from evenbench.records.checks import UpdateCheck
from evenbench.records.plan import Checking, Contender
from evenbench.util.units import count_of

#: Randomness must move two contenders' updates equally far, within this factor.
NOISE_FACTOR = 2.0
#: Its strength is measured on so many first steps, which spot checks leave alone.
NOISE_STEPS = 4
#: Causes that hold whatever random numbers were drawn.
COUNTS = ("batch-size", "tokens")
OPTIMISER_SETTINGS = ("learning-rate", "tensor-learning-rate", "weight-decay", "momentum")
#: Causes that other random numbers can bring about.
VAGUE = ("loss", "gradient", "precision", "momentum")
NOISE_SETTINGS = ("mode", "dropout", "randomness")


@dataclass(frozen=True)
class Variant:
    """How a contender is run for the check. The default is the run that is timed."""

    #: With `trial.checking`, and so with randomness off.
    is_quiet: bool = False
    in_spots: bool = False
    without_workers: bool = False
    #: A contender loads the baseline's initial weights.
    shares_start: bool = False
    #: The precision by whose rounding a twin of the baseline is nudged.
    twin: str | None = None
    #: Added to the study's seed.
    round: int = 0
    #: Biases that would start at zero start a little above it.
    lifts_biases: bool = False


class Trials(Protocol):
    checking: Checking
    baseline: Contender
    #: The variant that every contender has run.
    first: Variant

    def evidence(self, contender: Contender, variant: Variant) -> Evidence | None:
        """Run the trial unless it has run. Return None if it failed, or can't be had."""


def check_whole_run(trials: Trials, contender: Contender) -> UpdateCheck:
    whole_run = _WholeRun(trials, contender)
    check = whole_run.check()
    if check.status != "same" and whole_run.may_differ_by_algorithm:
        return whole_run.with_lifted_biases(check)
    return check


class _LiftedTrials:
    """The same trials, each with its zero biases lifted."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self.checking = trials.checking
        self.baseline = trials.baseline
        self.first = trials.first

    def evidence(self, contender: Contender, variant: Variant) -> Evidence | None:
        found = self._trials.evidence(contender, replace(variant, lifts_biases=True))
        timed = self._trials.evidence(contender, self.first)
        if not found or not timed or zero_biases(found.track):
            return None
        return replace(found, has_ended=timed.has_ended and found.track.last_step >= timed.track.last_step)


class _WholeRun:
    def __init__(self, trials: Trials, contender: Contender) -> None:
        self.trials = trials
        self.contender = contender
        self.name = trials.baseline.name
        sides = self._sides(trials.first)
        assert sides
        self.base, self.other = sides
        self.journals = Journals(*sides)
        self.has_script = bool(trials.baseline.command or contender.command)
        self.can_set = all(side.track.notes.can_set for side in sides)
        #: True once a comparison has found what two algorithms for a convolution would explain.
        self.may_differ_by_algorithm = False

    def check(self) -> UpdateCheck:
        if by_outputs := self._by_outputs():
            return by_outputs
        for side in (self.other, self.base):
            if not side.track.moved:
                mismatch = self.journals.first(*COUNTS)
                return _from_journal(mismatch) if mismatch else self._without_weights(side)
        if idle := self._idle():
            return idle
        first = self.trials.first
        if first.is_quiet:
            return self._concluded(self._with_second_seed(self._compare(first), first), first)
        if self.trials.checking.needs_own_trial:
            return self._quietly(None)
        timed = self._compare(first)
        assert timed
        if timed.is_certain or timed.is_close:
            return self._concluded(timed, first)
        if self._is_helped_by_quiet_runs(timed):
            return self._quietly(timed)
        return self._concluded(self._with_second_seed(timed, first), first)

    def with_lifted_biases(self, check: UpdateCheck) -> UpdateCheck:
        """Check again from biases off zero, where a mistake still shows and a convolution's algorithm does not."""
        lifted = _LiftedTrials(self.trials)
        has_run = all(lifted.evidence(side, lifted.first) for side in (lifted.baseline, self.contender))
        again = _WholeRun(lifted, self.contender).check() if has_run else None
        if again is None or again.status == "unchecked":
            advice = f"Another algorithm for a convolution can do that to zero biases. Start them at {LIFTED_BIAS}."
            return check.model_copy(update={"hint": f"{check.hint} {advice}"})
        if again.status == "different":
            return again
        until = max((distance.step for distance in again.spot_distances or again.distances), default=0)
        if mismatch := self._beyond_the_weights(again, until) or self._changed_tensors():
            return _from_journal(mismatch)
        again.covered = f"{again.covered}; untimed, with zero biases lifted to {LIFTED_BIAS}"
        return again

    def _idle(self) -> UpdateCheck | None:
        if self.other.loop and self.other.loop.steps == 0 and self.base.track.moving_steps():
            hint = "it took no step. Is the optimiser's `step` missing?"
            return UpdateCheck(status="different", by="updates", cause="no-update", hint=hint, step=1)
        return None

    def _is_helped_by_quiet_runs(self, timed: Finding) -> bool:
        if not self.has_script or timed.check.cause == "too-little-moved":
            return False
        if timed.check.cause == "other-start":
            return self.can_set and self.base.track.notes.shapes == self.other.track.notes.shapes
        return self.can_set or timed.check.status == "different"

    # Comparing one variant.

    def _sides(self, variant: Variant) -> tuple[Evidence, Evidence] | None:
        base = self.trials.evidence(self.trials.baseline, replace(variant, shares_start=False))
        other = base and self.trials.evidence(self.contender, variant)
        return (base, other) if base and other else None

    def _twin(self, variant: Variant, precision: str) -> Evidence | None:
        return self.trials.evidence(self.trials.baseline, replace(variant, shares_start=False, twin=precision))

    def _compare(self, variant: Variant) -> Finding | None:
        def twin_of(precision: str) -> Track | None:
            twin = self._twin(variant, precision)
            return twin.track if twin and twin.track.moved else None

        sides = self._sides(variant)
        if not sides or not all(side.track.moved for side in sides):
            return None
        found = compare_updates(self.trials.checking, *sides, twin_of, variant.in_spots)
        self.may_differ_by_algorithm |= found.is_in_zero_biases and has_convolution(self.base.track)
        return found

    def _with_second_seed(self, found: Finding | None, variant: Variant) -> Finding | None:
        """Pass a near miss that matches under a second seed. A mistake shows under any, and a tipped ReLU does not."""
        if not found or not found.is_marginal or variant.in_spots:
            return found
        second = self._compare(replace(variant, round=1))
        if not second or second.check.status != "same":
            return found
        second.check.covered = f"{second.check.covered}, under a second seed (the first gave {found.check.error:.1e})"
        return second

    # With randomness off.

    def _quietly(self, timed: Finding | None) -> UpdateCheck:
        variant = Variant(
            is_quiet=True,
            in_spots=self.can_set and self.has_script,
            without_workers=self.journals.has_other_workers,
            shares_start=bool(timed and timed.check.cause == "other-start"),
        )
        if not self._sides(variant):  # Its weights may not be as easy to set as they looked.
            variant = replace(variant, in_spots=False)
        quiet = self._with_second_seed(self._compare(variant), variant)
        sides = self._sides(variant)
        if not quiet or not sides:
            if timed and timed.check.status != "different":
                return self._concluded(timed, self.trials.first)
            hint = "its updates differ, which other random numbers may explain, and the run with randomness off failed."
            return unchecked("not-compared", f"{hint} See the log of its discarded trial.")
        if timed and timed.check.status == "same" and quiet.check.status == "unchecked":
            return self._concluded(timed, self.trials.first)

        check = self._concluded(quiet, variant)
        if timed and timed.check.status == "same" and check.cause in ("other-batches", "other-noise"):
            return self._concluded(timed, self.trials.first)
        objection = self._objection(timed, *sides) if check.status == "same" else None
        if objection:
            check = objection
        elif check.status == "same" and timed and timed.agreed_until > NOISE_STEPS:
            check.covered = f"{check.covered}; as timed, to step {timed.agreed_until:,}"
        check.spot_distances = quiet.check.distances
        check.distances = timed.check.distances if timed else []
        return check

    def _objection(self, timed: Finding | None, base: Evidence, other: Evidence) -> UpdateCheck | None:
        """Find what the timed runs show to differ, though the quiet ones agree."""
        quiet = Journals(base, other)
        counts = self.journals.first(*COUNTS)
        mismatch = self.journals.first(*NOISE_SETTINGS) or quiet.first(*NOISE_SETTINGS) or self.journals.repeated()
        if counts and counts.cause == "batch-size" and not quiet.first(*COUNTS):
            mismatch = mismatch or counts
        # As timed they agreed, so that what the journals note is another way to write the same.
        is_settled = timed and timed.check.status == "same" and mismatch and mismatch.step <= timed.close_until
        if mismatch and not is_settled:
            return _from_journal(mismatch)
        if not self.has_script or self.journals.has_skipped_steps or (timed and timed.check.status != "different"):
            return None
        if timed and not timed.is_at_start and not any(side.loop and side.loop.is_attached for side in (base, other)):
            return self._late_objection(timed, base, other)
        ours, theirs = _noise(self.base, base, 0, NOISE_STEPS), _noise(self.other, other, 0, NOISE_STEPS)
        return self._other_noise(timed, ours, theirs, 1)

    def _late_objection(self, timed: Finding, base: Evidence, other: Evidence) -> UpdateCheck | None:
        """Tell random numbers that only fell out of step from a script's own noise that changed late."""
        noisy = self._sides(Variant(in_spots=True)) if self.can_set else None
        if not noisy:
            return None if timed.is_marginal else timed.check
        after = timed.check.step or timed.agreed_until
        last = max(after, self._steps_of_both)
        ours, theirs = (
            _noise(noisy[0], base, timed.agreed_until, last),
            _noise(noisy[1], other, timed.agreed_until, last),
        )
        return self._other_noise(timed, ours, theirs, after)

    def _other_noise(
        self, timed: Finding | None, ours: float | None, theirs: float | None, step: int
    ) -> UpdateCheck | None:
        if ours is None or theirs is None:
            return None
        if max(ours, theirs) <= TOLERANCE:  # Randomness explains nothing, then.
            return timed.check if timed and not timed.is_marginal else None
        if max(ours, theirs) <= NOISE_FACTOR * min(ours, theirs):
            return None
        hint = (
            f"it matches with randomness off, but as timed, randomness moves its updates by {theirs:.1%} and "
            f"{self.name}'s by {ours:.1%}. Compare dropout, augmentation, and all else that `trial.checking` turns off."
        )
        return UpdateCheck(status="different", by="updates", cause="randomness", hint=hint, step=step)

    # Conclusions.

    def _concluded(self, found: Finding | None, variant: Variant) -> UpdateCheck:
        assert found
        check = found.check
        sides = self._sides(variant)
        assert sides
        journals = Journals(*sides)
        if check.cause == "batches" and found.is_at_start:
            mismatch = journals.other_data() or self.journals.repeated()
            check = _from_journal(mismatch) if mismatch else self._other_batches()
        elif check.cause in VAGUE and journals.have_other_dice(check.step or 0) and not found.is_certain:
            mismatch = self.journals.repeated()
            check = _from_journal(mismatch) if mismatch else self._other_random_numbers()
        if check.status == "different":
            return check
        mismatch = self._beyond_the_weights(check, found.agreed_until) or self._changed_tensors()
        if check.status == "same" and found.close_until < found.agreed_until and not journals.first("optimiser"):
            mismatch = mismatch or journals.first(*OPTIMISER_SETTINGS)  # A loose limit would hide a small change.
        if mismatch:
            return _from_journal(mismatch).model_copy(update={"distances": check.distances})
        if check.status == "same":
            check.covered = f"{check.covered}{self._extent(found.agreed_until, variant)}"
        return check

    def _beyond_the_weights(self, check: UpdateCheck, agreed_until: int) -> Mismatch | None:
        """Let the timed runs' journals decide where the weights can't."""
        for mismatch in self.journals.mismatches:
            if check.status == "same":
                is_telling = mismatch.agreed_before and mismatch.step > agreed_until
            else:
                is_telling = not mismatch.only_explains
            is_chance = mismatch.cause == "batches" and not (
                mismatch.agreed_before and self.journals.drew_alike(mismatch.step)
            )
            if is_telling and not is_chance:
                return mismatch
        leap = self.journals.leap_of_loss()
        return leap if leap and leap.agreed_before and leap.step > agreed_until else None

    def _changed_tensors(self) -> Mismatch | None:
        ours, theirs = self.base.track.notes.changed_by, self.other.track.notes.changed_by
        step = min(filter(None, (ours, theirs)), default=0)
        if ours == theirs or step > self._steps_of_both:
            return None
        who = "it" if step == theirs else self.name
        return Mismatch(step, "missing", f"by step {step}, only {who} has dropped or replaced a tensor.", True)

    @property
    def _steps_of_both(self) -> int:
        return min(side.loop.steps for side in (self.base, self.other) if side.loop)

    def _extent(self, until: int, variant: Variant) -> str:
        """Say which part of the run the updates covered, and how."""
        assert self.base.loop
        text = ""
        if variant.is_quiet and (self.trials.checking.needs_own_trial or self.has_script):
            text += ", with randomness off"
        if variant.shares_start:
            text += f", from {self.name}'s initial weights"
        text += ", in spot checks over" if variant.in_spots else ", over"
        ran = self._steps_of_both
        is_whole_job = self.base.has_ended and self.other.has_ended
        if is_whole_job and until >= ran:
            return f"{text} all {count_of(ran, 'step')}"
        total = ran if is_whole_job else self.base.loop.total_steps
        text += f" steps 1 to {until:,}" + (f" of {total:,}" if total else "")
        if until >= ran and not self.trials.first.is_quiet:
            return f"{text}, which fit the budget"
        if until < ran and self.journals.rows:
            return f"{text}, and by the record of each step to {self.journals.rows[-1][0].step:,}"
        return text

    def _other_batches(self) -> UpdateCheck:
        hint = (
            f"its first batches are not {self.name}'s, so the updates can't be compared. Draw the samples in the order "
            "of `trial.order(n)`, scale them alike, and don't augment while `trial.checking`."
        )
        return unchecked("other-batches", hint)

    def _other_random_numbers(self) -> UpdateCheck:
        hint = (
            f"it draws other random numbers than {self.name}, for noise that evenbench can't switch off, so the "
            "updates can't be compared. Leave that noise out while `trial.checking`."
        )
        return unchecked("other-noise", hint)

    def _without_weights(self, side: Evidence) -> UpdateCheck:
        who = "it" if side is self.other else side.name
        advice = "For a check, wrap its loop in `trial.steps(batches, weights=…)`."
        if side.unattached:
            return unchecked("not-attached", f"{who} {side.unattached}. {advice}")
        if hidden := side.facts.get("weights_hidden"):
            return unchecked("no-weights", f"{who} shows no weights: they {hidden}. {advice}")
        if side.loop:
            return unchecked("no-weights", f"{who} shows no weights. {advice}")
        return unchecked("no-weights", f"no training in PyTorch, Keras or JAX was seen in {who}. {advice}")

    # Inference.

    def _by_outputs(self) -> UpdateCheck | None:
        checking = self.trials.checking
        variant = self.trials.first
        if has_returned_rows(self.base) and has_returned_rows(self.other):
            return check_returned_rows(self.base, self.other, lambda precision: self._twin(variant, precision))
        is_inference = self.base.track.notes.output_steps and not self.base.track.moving_steps()
        if checking.by != "outputs" and not is_inference:
            return None
        return check_outputs(checking, self.base, self.other, lambda precision: self._twin(variant, precision))


def _from_journal(mismatch: Mismatch) -> UpdateCheck:
    return UpdateCheck(status="different", by="updates", cause=mismatch.cause, hint=mismatch.hint, step=mismatch.step)


def _noise(timed: Evidence, quiet: Evidence, first: int, last: int) -> float | None:
    """Return how far randomness moves a contender's updates between two steps, or None if that can't be told."""
    if not timed.track.starts_like(quiet.track):
        return None
    aligned = Alignment(quiet.track, timed.track, namesakes(quiet.track))
    between = [(before, after) for before, after in aligned.intervals if first <= before and after <= last]
    distances = measure(aligned, between, TOLERANCE, FLOOR_SHARE)
    return float(distances.typical[distances.has_moved].mean()) if distances.has_moved.any() else None
