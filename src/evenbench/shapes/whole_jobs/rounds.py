"""The trials of a whole job: it runs to its end, and the harness grades what it wrote."""

from __future__ import annotations

import math
from typing import Any

from evenbench.engine.context import noting_failure
from evenbench.records.plan import Comparison, Contender
from evenbench.records.trials import Grade, Trial
from evenbench.shapes.rounds import Rounds
from evenbench.util.units import format_bytes, format_seconds
from evenbench.workloads import BatchWorkload, workload_of_kind

#: Learning rates that end this close count as the same.
NEGLIGIBLE = {"min_lr": 1e-5}


class WholeJobRounds(Rounds):
    @classmethod
    def note_on_plan(cls, comparison: Comparison) -> str | None:
        if comparison.quality_target:
            return "Shorter trials follow each one that reaches the target, adding up to as long."
        return None

    def run_contender(self, contender: Contender, number: int) -> None:
        """Run the full job and, while the target is still reached, ever shorter ones.

        A job whose learning rate falls to zero can't be graded on its way: only a job planned to end there shows what
        that much work achieves.
        """
        context = self.context
        workload = workload_of_kind(self.comparison, BatchWorkload)
        ever_shorter = [contender.params, *workload.shorter(contender.params)]
        while not context.index.failure(contender) and not context.index.has_finished(contender, number):
            done = len(context.index.whole_runs(contender, number))
            params = ever_shorter[done]
            trial = context.new_trial(contender, "short" if done else "full", number, self.plan.seed + number)
            changes = [
                f"{key}={value:,}"
                for key, value in params.items()
                if isinstance(value, int) and value != contender.params[key]
            ]
            title = " ".join([self.title_of(contender, number), *changes])
            with context.recording([trial]), noting_failure(trial):
                self._run_and_grade(workload, contender.model_copy(update={"params": params}), trial, title)
                has_reached = self.comparison.reaches_target(trial.grades[-1].quality)
                trial.has_shorter = has_reached and done + 1 < len(ever_shorter)
            if not trial.failure:
                cost = f"{format_seconds(trial.wall_s or 0)}, {format_bytes(trial.usage.peak_memory_bytes or 0)}"
                context.progress.line(f"{title}: {cost}, {workload.quality_metric} {trial.grades[-1].quality:.4f}")

    def _run_and_grade(self, workload: BatchWorkload, contender: Contender, trial: Trial, title: str) -> None:
        context = self.context
        context.progress.status(title)
        job = context.job(contender, trial.seed)
        assert job
        context.output.unlink(missing_ok=True)
        with context.launch(contender, trial, given={"output": context.output, **job.inputs}) as running:
            running.run_to_end(contender.device, lambda: context.progress.status(title))

        context.progress.status(f"{title}, grading")
        grading = workload.grade(context.output, contender.params, self.comparison.params)
        context.output.unlink()
        wall_s = trial.wall_s or 0
        trial.grades = [
            Grade(step=0, train_s=wall_s, quality=grading.quality, chance=grading.chance, figures=grading.figures)
        ]
        described = trial.facts.pop("work", None)
        trial.work = (described if isinstance(described, dict) else {}) | grading.work
        if departures := _departures(job.spec, trial.work):
            trial.notes.insert(0, f"ran with {', '.join(departures)}")


def _departures(asked: dict[str, Any], done: dict[str, Any]) -> list[str]:
    def differs(key: str) -> bool:
        if isinstance(asked[key], int | float) and isinstance(done[key], int | float):
            return not math.isclose(asked[key], done[key], abs_tol=NEGLIGIBLE.get(key, 0))
        return bool(asked[key] != done[key])

    keys = [key for key in asked if None not in (asked[key], done.get(key)) and differs(key)]
    return [f"{key}={done[key]} (asked: {asked[key]})" for key in keys]
