"""The trials of a batch workload: a job runs to its end, and the harness grades what it wrote."""

from __future__ import annotations

import math
from typing import Any

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.records.plan import Contender
from evenbench.records.trials import Grade, Trial
from evenbench.util.units import format_bytes, format_seconds
from evenbench.workloads import BatchWorkload, workloads

#: Learning rates that end this close count as the same.
NEGLIGIBLE = {"min_lr": 1e-5}


def run_ladder(arena: ComparisonContext, contender: Contender, number: int) -> None:
    """Run the full job and, while the target is still reached, ever shorter ones.

    A job whose learning rate falls to zero can't be graded on its way: only a job planned to end there shows what
    that much work achieves.
    """
    workload = workloads()[arena.comparison.use or ""]
    assert isinstance(workload, BatchWorkload)
    rungs = [contender.params, *workload.shorter(contender.params)]
    while not arena.ledger.failure(contender) and not arena.ledger.has_finished(contender, number):
        rung = len(arena.ledger.ladder(contender, number))
        trial = arena.new_trial(contender, "short" if rung else "full", number, arena.plan.seed + number)
        changes = [
            f"{key}={n:,}" for key, n in rungs[rung].items() if isinstance(n, int) and n != contender.params[key]
        ]
        title = f"{arena.comparison.title}: round {number + 1}, {' '.join([contender.name, *changes])}"
        with arena.recording([trial]), noting_failure(trial):
            _run(arena, workload, contender.model_copy(update={"params": rungs[rung]}), trial, title)
            target = arena.comparison.quality_target or math.inf
            trial.has_shorter = trial.grades[-1].quality >= target and rung + 1 < len(rungs)
        if not trial.failure:
            cost = f"{format_seconds(trial.wall_s or 0)}, {format_bytes(trial.usage.peak_memory_bytes or 0)}"
            arena.progress.line(f"{title}: {cost}, {workload.quality_metric} {trial.grades[-1].quality:.4f}")


def _run(arena: ComparisonContext, workload: BatchWorkload, contender: Contender, trial: Trial, title: str) -> None:
    arena.progress.status(title)
    job = arena.job(contender, trial.seed)
    assert job
    arena.output.unlink(missing_ok=True)
    with arena.launch(contender, trial, given={"output": arena.output, **job.inputs}) as contestant:
        contestant.run_to_end(contender.device, lambda: arena.progress.status(title))
    arena.progress.status(f"{title}, grading")
    grading = workload.grade(arena.output, contender.params, arena.comparison.params)
    arena.output.unlink()
    trial.grades = [
        Grade(
            step=0, train_s=trial.wall_s or 0, quality=grading.quality, chance=grading.chance, figures=grading.figures
        )
    ]

    said = trial.facts.pop("work", None)
    trial.work = (said if isinstance(said, dict) else {}) | grading.work
    if departures := _departures(job.spec, trial.work):
        trial.notes.insert(0, f"ran with {', '.join(departures)}")


def _departures(asked: dict[str, Any], done: dict[str, Any]) -> list[str]:
    def differs(key: str) -> bool:
        one, other = asked[key], done[key]
        are_numbers = isinstance(one, int | float) and isinstance(other, int | float)
        return not math.isclose(one, other, abs_tol=NEGLIGIBLE.get(key, 0)) if are_numbers else bool(one != other)

    keys = [key for key in asked if None not in (asked[key], done.get(key)) and differs(key)]
    return [f"{key}={done[key]} (asked: {asked[key]})" for key in keys]
