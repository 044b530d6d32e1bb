"""Trials in which a contender has the machine to itself: full ones, and the untimed ones of the check."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from evenbench.analysis.rules import LEAST_S
from evenbench.engine.attaching import why_unattached
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import AttachError, TrialError
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.plan import Contender
from evenbench.records.trials import Grade, Kind, Leg, Trial
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.steps.metrics import MIN_STEPS, loops_of
from evenbench.shapes.steps.step_times import mean_step_s, undisturbed
from evenbench.shapes.steps.tracking import Tracker, TrackRequest
from evenbench.util.progress import Countdown
from evenbench.util.units import format_bytes, format_seconds
from evenbench.workloads import SteppedJob

#: A bare command's first trial is its warm-up. One that took longer is too expensive to throw away.
MAX_WARM_UP_S = 30.0
LEG_S = 1.0
#: The part of the budget that full trials may take, and the part that one untimed trial of the check may.
FULL_SHARE = 0.6
CHECK_SHARE = 0.08
#: In a script's tune each variant may need one, and a knob that changes the work does so from the first step on.
KNOB_CHECK_SHARE = 0.03
#: A trial is not cut short before it has trained this long.
GRACE_S = 2.0
#: Batches are summed about this often, or at every step where those are slower.
SUMS_EVERY_S = 0.004
#: The first steps' batches are summed however quick they are.
ALWAYS_SUMMED = 1024


def run_solo_trial(
    rounds: Rounds,
    contender: Contender,
    kind: Kind,
    number: int,
    request: TrackRequest | None = None,
    switches: Mapping[str, Any] | None = None,
) -> Trial:
    """Run a trial, and again without evenbench's hooks if those may be why it failed."""
    context = rounds.context
    is_first = not context.index.of(contender, "check", "full")
    trial = context.new_trial(contender, kind, number, context.plan.seed + (0 if kind == "repeat" else number))
    trial.mode_reason = rounds.why_alone.get(contender.name)
    title = f"{context.comparison.title}: {kind} trial of {contender.name}"
    context.progress.status(title)
    fields = {"checking": kind == "check", "journal": bool(contender.command), **(switches or {})}
    if kind == "seed":
        fields["other_seeds"] = number
    is_extra = kind in ("check", "twin", "repeat") and not is_first
    with context.recording([trial]), _excusing_failure(context, contender, trial, is_extra):
        with context.launch(contender, trial, fields) as running:
            if running.await_loop(contender.device):
                _drive(rounds, contender, running, request, title)
            elif not contender.command:
                raise TrialError("exited before its first step")
        if kind == "full" and is_first and trial.loop is None and _needs_warm_up(rounds, trial):
            trial.kind = "check"
    if trial.kind == "discarded" and not is_extra:
        return run_solo_trial(rounds, contender, kind, number, request, switches)
    if trial.kind == "full" and not trial.failure and (trial.grades or not rounds.rules().ranks_whole_runs):
        context.progress.line(f"{title}: {_outcome(trial, context.comparison.quality_metric)}")
    return trial


def _needs_warm_up(rounds: Rounds, trial: Trial) -> bool:
    return rounds.comparison.division == "closed" and (trial.wall_s or 0) <= MAX_WARM_UP_S


@contextmanager
def _excusing_failure(context: ComparisonContext, contender: Contender, trial: Trial, is_extra: bool) -> Iterator[None]:
    """Discard a trial whose failure may be the harness's doing: it had hooks in it, or changed its weights."""
    had_hooks = contender.attach and not why_unattached(context.index, contender)
    reason = None
    with noting_failure(trial):
        try:
            yield
        except AttachError as error:
            reason = str(error)
            raise
    has_crashed = bool(trial.failure and trial.failure.startswith("exited") and not trial.out_of_memory)
    if has_crashed and trial.was_hooked:
        reason = f"failed while evenbench was attached: it {trial.failure}"
    if contender.command and contender.options and not trial.facts.get("updates_by_hand"):
        had_hooks = False  # They turn a tune's knobs, so without them it would be the baseline.
    if trial.failure and (is_extra or (had_hooks and reason and trial.kind == "full")):
        trial.unattached = None if is_extra or trial.facts.get("updates_by_hand") else reason
        trial.kind, trial.notes, trial.failure = "discarded", [trial.failure], None


def _drive(
    rounds: Rounds, contender: Contender, running: RunningTrial, request: TrackRequest | None, title: str
) -> None:
    context = rounds.context
    loop = running.loop
    job = context.job(contender, running.trial.seed)
    job = job if isinstance(job, SteppedJob) else None
    if job and not contender.command:
        loop.total_steps = job.steps
        loop.batch_size = job.batch_size
        loop.tokens_per_sample = job.tokens_per_sample
    if job:
        loop.flops_per_step = job.flops_per_step
        loop.reduced_bytes = job.reduced_bytes
        loop.bus_passes = job.bus_passes
        loop.copied_bytes = job.copied_bytes
    if job and job.batch_size and context.comparison.division == "open":
        # All are graded after as many samples, or a longer plan would be seen to reach the target later.
        usual = context.job(contender.model_copy(update={"params": context.comparison.params}), running.trial.seed)
        assert isinstance(usual, SteppedJob) and usual.batch_size
        job = replace(job, grade_every=max(1, round(usual.grade_every * usual.batch_size / job.batch_size)))
    earlier = loops_of(context.index.of(contender, "full"))
    if earlier:
        loop.count_in_updates(earlier[0].passes_per_step)
    # In a script's own loop, several passes may make one update.
    counts_passes = bool(contender.command) and not loop.is_attached and not earlier
    tracker = Tracker(running, request, keeps_journal=bool(contender.command), counts_passes=counts_passes)
    is_graded = job and job.grade and loop.has_predict and running.trial.kind in ("full", "seed", "repeat")
    _train(rounds, running, tracker, job if is_graded else None, title)
    tracker.finish()
    running.conclude()


def _train(rounds: Rounds, running: RunningTrial, tracker: Tracker, graded: SteppedJob | None, title: str) -> None:
    """Train in legs, between which the harness samples, grades, shows progress and minds the budget."""
    context = rounds.context
    rules = rounds.rules()
    loop = running.loop
    is_whole = running.trial.kind in ("full", "seed", "repeat")
    share = FULL_SHARE / (len(rules.active_contenders) * context.plan.full_rounds) if is_whole else CHECK_SHARE
    if is_whole and context.plan.tune:
        share = rounds.screening_share(context.contender_of(running.trial))
    elif context.plan.tune and context.plan.has_commands and running.trial.kind == "check":
        share = KNOB_CHECK_SHARE
    may_cut = not (is_whole and rules.ranks_whole_runs)
    countdown = Countdown()
    while not running.ended and not tracker.is_done:
        legs = loop.warm_up if len(loop.warm_up) < MIN_STEPS else loop.stretches
        steps, sums_every = 1, 1
        if legs is loop.stretches:
            step_s = mean_step_s((loop.stretches or loop.warm_up)[-1:])
            # Growing by degrees, since early steps may only have filled a queue.
            steps = max(1, min(round(LEG_S / step_s), 4 * loop.steps, tracker.steps_to_next_stop))
            if loop.steps >= ALWAYS_SUMMED and loop.passes_per_step == 1:
                sums_every = 2 ** max(0, round(math.log2(SUMS_EVERY_S / step_s)))
        if graded:
            steps = min(steps, graded.grade_every - loop.steps % graded.grade_every)
        if leg := running.run(steps, sums_every=sums_every):
            legs.append(leg)
            if legs is loop.stretches:
                note_core_use(running, leg, context.plan.turns == "auto")
        tracker.after_leg()
        if graded and loop.steps % graded.grade_every == 0:
            _grade(context, running, graded)
        of_total = ""
        if loop.total_steps and is_whole:
            of_total = f" of {loop.total_steps:,}{countdown.left(loop.steps / loop.total_steps)}"
        context.progress.status(f"{title}, step {loop.steps:,}{of_total}")
        # A variant that compiles for long must still show as many steps as the others.
        allowance_s = share * context.budget_s + (sum(leg.seconds for leg in loop.warm_up) if context.plan.tune else 0)
        if may_cut and not running.ended and _is_too_long(running, allowance_s):
            return
    if graded:
        _grade(context, running, graded)


def note_core_use(running: RunningTrial, leg: Leg, leaves_out: bool) -> None:
    use = running.core_use
    assert use
    leg.is_disturbed = leaves_out and use.is_disturbed
    loop = running.loop
    share = leg.seconds / max(sum(each.seconds for each in loop.stretches), LEAST_S)
    loop.busy_cores = (1 - share) * (loop.busy_cores or 0) + share * use.wanted_cores
    if use.threads is not None:
        loop.busy_threads = max(loop.busy_threads or 0, len(use.threads))


def _is_too_long(running: RunningTrial, allowance_s: float) -> bool:
    loop = running.loop
    elapsed = time.monotonic() - running.tree.started
    if sum(leg.seconds for leg in loop.stretches) < GRACE_S:
        return False
    if not loop.total_steps or loop.steps > loop.total_steps:
        return elapsed > allowance_s
    # A neighbour may slow it tenfold for a while, which says little of the rest.
    telling = loop.stretches if elapsed > allowance_s else undisturbed(loop.stretches)
    if not telling:
        return False
    remaining = (loop.total_steps - loop.steps) * mean_step_s(telling)
    # Once half of it is done, finishing is worth more than keeping to the allowance.
    return remaining > elapsed and elapsed + remaining > allowance_s


def _grade(context: ComparisonContext, running: RunningTrial, job: SteppedJob) -> None:
    loop = running.loop
    grades = running.trial.grades
    if grades and grades[-1].step == loop.steps:
        return
    predictions = context.scratch / "predictions.safetensors"
    predictions.unlink(missing_ok=True)
    running.fetch("predict", predictions)
    assert job.grade
    quality, chance = job.grade(predictions)
    grades.append(Grade(step=loop.steps, train_s=loop.train_s, quality=quality, chance=chance))


def _outcome(trial: Trial, quality_metric: str) -> str:
    parts = [format_seconds(trial.wall_s) if trial.wall_s else "cut short to keep the budget"]
    if trial.usage.peak_memory_bytes:
        parts.append(format_bytes(trial.usage.peak_memory_bytes))
    if trial.grades and trial.wall_s:
        parts.append(f"{quality_metric} {trial.grades[-1].quality:.4f}")
    return ", ".join(parts)
