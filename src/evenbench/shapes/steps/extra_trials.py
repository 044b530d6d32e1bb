"""Untimed trials that a study may ask for: a profile, and the search for the largest batch."""

from __future__ import annotations

import shutil

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.records.plan import Contender
from evenbench.shapes.steps.largest_batch import next_batch_size
from evenbench.shapes.steps.metrics import MIN_STEPS
from evenbench.workloads import MAX_BATCH_SIZE, workloads

PROFILED_STEPS = 3
#: The optimiser's state appears in the first, and meets the activations in the second.
TRIED_STEPS = 2


def run_profiles(context: ComparisonContext, contenders: list[Contender]) -> None:
    for contender in contenders:
        if not context.index.of(contender, "profile"):
            _profile(context, contender)


def find_largest_batches(context: ComparisonContext) -> None:
    """Search for each contender that ran, or failed only for want of memory."""
    workload = workloads().get(context.comparison.use or "")
    if not workload or not workload.takes_any_batch:
        return
    for contender in context.comparison.contenders:
        failed = context.index.failure(contender)
        if contender.skip or (failed and not failed.ran_out_of_memory):
            continue
        while size := next_batch_size(contender, context.index, MAX_BATCH_SIZE):
            _try_batch(context, contender, size)


def _profile(context: ComparisonContext, contender: Contender) -> None:
    """Keep a trace of a few steps. A profiler's failure says nothing of the contender, whose figures stand."""
    trial = context.new_trial(contender, "profile", 0, context.plan.seed)
    folder = context.scratch / "profile"
    context.progress.status(f"{context.comparison.title}: profiling {contender.name}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with context.recording([trial]):
        with noting_failure(trial), context.launch(contender, trial) as running:
            if running.await_loop(contender.device):
                running.run(MIN_STEPS - 1)
                running.fetch("profile", folder)
                running.run(PROFILED_STEPS)
                running.fetch("end_profile", folder)
        files = [path for path in folder.rglob("*") if path.is_file()]
        files.sort(key=lambda path: "json" not in path.name)
        if files:
            kept = context.run.path / "profiles" / trial.id
            kept.mkdir(parents=True)
            for file in files:
                shutil.move(file, kept / file.name)
            trial.profile = f"profiles/{trial.id}/{files[0].name}"
        else:
            trial.notes = [f"left no profile: it {trial.failure or 'has none of PyTorch, JAX and TensorFlow loaded'}"]
        trial.failure = None


def _try_batch(context: ComparisonContext, contender: Contender, size: int) -> None:
    changed = contender.model_copy(update={"params": contender.params | {"batch_size": size}})
    trial = context.new_trial(contender, "batch", size, context.plan.seed)
    context.progress.status(f"{context.comparison.title}: does a batch of {size:,} fit {contender.name}?")
    with context.recording([trial]):
        with noting_failure(trial), context.launch(changed, trial) as running:
            if not running.await_loop(contender.device) or not running.run(TRIED_STEPS):
                raise TrialError("exited before its first step")
        trial.work = {"batch_size": size, "fits": not trial.failure}
        if trial.failure and not trial.out_of_memory:
            trial.notes = [f"failed at a batch of {size:,} for another cause than memory: it {trial.failure}"]
        trial.failure = None
