"""Check trials and full trials, in which a contender has the machine to itself."""

from __future__ import annotations

import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from evenbench.check.snapshots import Snapshots, snapshot_file
from evenbench.check.updates import CHECKED_STEPS
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.plan import Contender
from evenbench.records.trials import Grade, Kind, Trial
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.steps.metrics import MIN_STEPS, loops_of, mean_step_s
from evenbench.util.units import format_bytes, format_seconds
from evenbench.workloads import SteppedJob

#: How long the check waits for two steps that move the weights, as under accumulation or warm-up.
MAX_CHECK_STEPS = 128
#: A bare command's check trial is its warm-up. One that took longer is too expensive to throw away.
MAX_WARM_UP_S = 30.0
LEG_S = 1.0
#: The part of the budget that full trials may take.
FULL_SHARE = 0.6
#: A trial is not cut short before it has trained this long.
GRACE_S = 2.0


@dataclass(frozen=True)
class SnapshotRequest:
    folder: Path
    #: The steps after which to save the weights, or None to find the first that move them.
    steps: list[int] | None


def run_solo_trial(
    rounds: Rounds, contender: Contender, kind: Kind, number: int, snapshots: SnapshotRequest | None
) -> None:
    context = rounds.context
    trial = context.new_trial(contender, kind, number, context.plan.seed + number)
    title = f"{context.comparison.title}: {kind} trial of {contender.name}"
    context.progress.status(title)
    with (
        context.recording([trial]),
        noting_failure(trial),
        context.launch(contender, trial, checking=kind == "check") as running,
    ):
        if running.await_loop(contender.device):
            _drive(rounds, contender, running, snapshots, title)
        elif not contender.command:
            raise TrialError("exited before its first step")
        elif (trial.wall_s or 0) > MAX_WARM_UP_S:
            trial.kind = "full"
    if trial.kind == "full" and not trial.failure and (trial.grades or not rounds.rules().ranks_whole_runs):
        context.progress.line(f"{title}: {_outcome(trial, context.comparison.quality_metric)}")


def _drive(
    rounds: Rounds, contender: Contender, running: RunningTrial, snapshots: SnapshotRequest | None, title: str
) -> None:
    context = rounds.context
    loop = running.loop
    job = context.job(contender, running.trial.seed)
    job = job if isinstance(job, SteppedJob) else None
    if job and not contender.command:
        loop.total_steps = job.steps
        loop.batch_size = job.batch_size
        loop.tokens_per_sample = job.tokens_per_sample
    elif checked := loops_of(context.index.of(contender, "check")):
        loop.batch_size = checked[0].batch_size  # Looking at batches takes memory, so only a check does.
    if job:
        loop.flops_per_step = job.flops_per_step
        loop.reduced_bytes = job.reduced_bytes
    if snapshots and context.comparison.checking.by == "outputs":
        _take_outputs(running, snapshots.folder)
    elif snapshots and loop.has_weights:
        _take_snapshots(running, snapshots)
    while loop.steps < MIN_STEPS and not running.ended:
        _single_step(running)
    if job and job.batch_size and context.comparison.division == "open":
        # All are graded after as many samples, or a longer plan would be seen to reach the target later.
        usual = context.job(contender.model_copy(update={"params": context.comparison.params}), running.trial.seed)
        assert isinstance(usual, SteppedJob) and usual.batch_size
        job = replace(job, grade_every=max(1, round(usual.grade_every * usual.batch_size / job.batch_size)))
    if running.trial.kind != "check":
        _train(rounds, running, job if job and job.grade and loop.has_predict else None, title)
    running.conclude()


def _single_step(running: RunningTrial) -> bool:
    leg = running.run(1, describe=running.trial.kind == "check")
    if leg:
        running.loop.warm_up.append(leg)
    return leg is not None


def _take_outputs(running: RunningTrial, folder: Path) -> None:
    loop = running.loop
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    while loop.has_predict and loop.steps < CHECKED_STEPS and _single_step(running):
        running.fetch("predict", snapshot_file(folder, loop.steps))
        loop.checked_steps.append(loop.steps)


def _take_snapshots(running: RunningTrial, wanted: SnapshotRequest) -> None:
    loop = running.loop
    folder = wanted.folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    running.fetch("weights", snapshot_file(folder, 0))
    if not snapshot_file(folder, 0).exists():
        loop.has_weights = False  # It sees another file system.
        return
    last = MAX_CHECK_STEPS if wanted.steps is None else max(wanted.steps, default=0)
    while len(loop.checked_steps) < CHECKED_STEPS and loop.steps < last and _single_step(running):
        if wanted.steps is not None and loop.steps not in wanted.steps:
            continue
        running.check_finite()
        running.fetch("weights", snapshot_file(folder, loop.steps))
        if wanted.steps or Snapshots(folder).moved(max(loop.checked_steps, default=0), loop.steps):
            loop.checked_steps.append(loop.steps)
        else:
            snapshot_file(folder, loop.steps).unlink()


def _train(rounds: Rounds, running: RunningTrial, graded: SteppedJob | None, title: str) -> None:
    """Train to the end in legs, between which the harness grades, shows progress and minds the budget."""
    context = rounds.context
    rules = rounds.rules()
    loop = running.loop
    allowance = FULL_SHARE * context.budget_s / (len(rules.active_contenders) * context.plan.full_rounds)
    may_cut = not rules.ranks_whole_runs
    while not running.ended:
        last = (loop.stretches or loop.warm_up)[-1]
        # Growing by degrees, since early steps may only have filled a queue.
        steps = max(1, min(round(LEG_S / mean_step_s([last])), 4 * loop.steps))
        if graded:
            steps = min(steps, graded.grade_every - loop.steps % graded.grade_every)
        if leg := running.run(steps):
            loop.stretches.append(leg)
        if graded and loop.steps % graded.grade_every == 0:
            _grade(context, running, graded)
        of_total = f" of {loop.total_steps:,}" if loop.total_steps else ""
        context.progress.status(f"{title}, step {loop.steps:,}{of_total}")
        if may_cut and not running.ended and _is_too_long(running, allowance):
            return
    if graded:
        _grade(context, running, graded)


def _is_too_long(running: RunningTrial, allowance_s: float) -> bool:
    loop = running.loop
    elapsed = time.monotonic() - running.tree.started
    if sum(leg.seconds for leg in loop.stretches) < GRACE_S:
        return False
    if not loop.total_steps or loop.steps > loop.total_steps:
        return elapsed > allowance_s
    remaining = (loop.total_steps - loop.steps) * mean_step_s(loop.stretches)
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
