"""Trials of a job that runs to its end through failures, and marks its steps on the way."""

from __future__ import annotations

import shutil
from contextlib import suppress
from typing import Any

from evenbench.analysis.timelines import fold, unplanned_restarts
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.records.plan import Contender
from evenbench.records.trials import Kind
from evenbench.workloads import TrackedWorkload, workloads


def run_tracked(arena: ComparisonContext, contender: Contender, number: int) -> None:
    """All rounds train from one seed, so that one undisturbed run is the standard for all. Random faults differ."""
    workload = workloads()[arena.comparison.use or ""]
    assert isinstance(workload, TrackedWorkload)
    faults = workload.faults(contender, arena.plan.seed + number)
    if faults and not arena.ledger.of(contender, "undisturbed"):
        calm = contender.model_copy(update={"params": workload.undisturbed(contender.params)})
        _run(arena, workload, calm, "undisturbed", number, [])
    if not arena.ledger.failure(contender) and not arena.ledger.has(contender, "full", number):
        _run(arena, workload, contender, "full", number, faults)


def _run(
    arena: ComparisonContext,
    workload: TrackedWorkload,
    contender: Contender,
    kind: Kind,
    number: int,
    faults: list[dict[str, Any]],
) -> None:
    trial = arena.new_trial(contender, kind, number, arena.plan.seed)
    title = f"{arena.comparison.title}: round {number + 1}, {contender.name}{', undisturbed' * (kind != 'full')}"
    trial.work = workload.work(contender)
    told = contender.model_copy(update={"params": contender.params | {"faults": faults}})
    with arena.recording([trial]), noting_failure(trial):
        try:
            with arena.launch(told, trial) as contestant:
                marks = contestant.marks

                def show() -> None:
                    arena.progress.status(f"{title}, {f'step {marks[-1].step:,}' if marks else 'starting'}")

                contestant.run_to_end(contender.device, show)
        finally:
            shutil.rmtree(arena.output, ignore_errors=True)
        if unplanned_restarts(marks):
            raise TrialError("restarted with no fault injected. Did it crash, or a save outlast `hang_timeout`?")
        if faults and "after_s" in faults[-1] and sum(mark.name == "fault" for mark in marks) == len(faults):
            raise TrialError(f"used up its {len(faults)} restarts, and then ran undisturbed. Raise `max_restarts`")
        with suppress(ValueError):
            trial.timeline = timeline = fold(marks)
            weights, moves = trial.facts.pop("weights", ""), trial.facts.pop("moves", [])
            timeline.weights, timeline.moves = str(weights), list(map(float, moves))
        if (done := trial.timeline.steps if trial.timeline else 0) != trial.work["steps"]:
            raise TrialError(f"marked {done:,} of its {trial.work['steps']:,} steps. See `trial.mark`")
