"""Untimed trials that a study may ask for: a profile, and the search for the largest batch."""

from __future__ import annotations

import shutil

from evenbench.analysis.batches import next_batch_size
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import LESS_MEMORY, TrialError
from evenbench.records.index import MIN_STEPS
from evenbench.records.plan import Contender
from evenbench.workloads import MAX_BATCH_SIZE, workloads

PROFILED_STEPS = 3
#: The optimiser's state appears in the first, and meets the activations in the second.
TRIED_STEPS = 2


def run_extras(arena: ComparisonContext) -> None:
    workload = workloads().get(arena.comparison.use or "")
    for contender in arena.ledger.live if not arena.ledger.is_batch else ():
        if arena.plan.profile and not arena.ledger.of(contender, "profile"):
            _profile(arena, contender)
    for contender in arena.comparison.contenders if arena.plan.largest_batch else ():
        failed = arena.ledger.failure(contender)
        if (
            workload
            and workload.takes_any_batch
            and not contender.skip
            and (not failed or LESS_MEMORY in str(failed.failure))
        ):
            while size := next_batch_size(contender, arena.ledger, MAX_BATCH_SIZE):
                _try_batch(arena, contender, size)


def _profile(arena: ComparisonContext, contender: Contender) -> None:
    """A profiler's failure says nothing of the contender, whose figures stand."""
    trial, folder = arena.new_trial(contender, "profile", 0, arena.plan.seed), arena.scratch / "profile"
    arena.progress.status(f"{arena.comparison.title}: profiling {contender.name}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with arena.recording([trial]):
        with noting_failure(trial), arena.launch(contender, trial) as contestant:
            if contestant.await_loop(contender.device):
                contestant.run(MIN_STEPS - 1)
                contestant.fetch("profile", folder)
                contestant.run(PROFILED_STEPS)
                contestant.fetch("end_profile", folder)
        if files := sorted(
            (path for path in folder.rglob("*") if path.is_file()), key=lambda path: "json" not in path.name
        ):
            (kept := arena.run.path / "profiles" / trial.id).mkdir(parents=True)
            for file in files:
                shutil.move(file, kept / file.name)
            trial.profile = f"profiles/{trial.id}/{files[0].name}"
        else:
            trial.notes = [f"left no profile: it {trial.failure or 'has none of PyTorch, JAX and TensorFlow loaded'}"]
        trial.failure = None


def _try_batch(arena: ComparisonContext, contender: Contender, size: int) -> None:
    changed = contender.model_copy(update={"params": contender.params | {"batch_size": size}})
    trial = arena.new_trial(contender, "batch", size, arena.plan.seed)
    arena.progress.status(f"{arena.comparison.title}: does a batch of {size:,} fit {contender.name}?")
    with arena.recording([trial]):
        with noting_failure(trial), arena.launch(changed, trial) as contestant:
            if not contestant.await_loop(contender.device) or not contestant.run(TRIED_STEPS):
                raise TrialError("exited before its first step")
        trial.work = {"batch_size": size, "fits": not trial.failure}
        if trial.failure and LESS_MEMORY not in trial.failure:
            trial.notes = [f"failed at a batch of {size:,} for another cause than memory: it {trial.failure}"]
        trial.failure = None
