"""The trials of a whole job: it runs to its end, and the harness grades what it wrote."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from evenbench.engine.context import noting_failure
from evenbench.records.plan import Comparison, Contender
from evenbench.records.trials import Grade, Trial
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.slices import SHORTEST_JOB_S, SlicedJob, last_alone, reasons_against_slices, run_in_slices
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

    @property
    def workload(self) -> BatchWorkload:
        return workload_of_kind(self.comparison, BatchWorkload)

    def run_together(self, contenders: list[Contender], number: int) -> None:
        """Run their full jobs in slices, and then each length of shorter job that several still need."""
        context = self.context
        while True:
            self.why_alone = reasons_against_slices(context, contenders)
            jobs = self._next_sliced_jobs(contenders, number)
            if len(jobs) < 2:
                return
            title = f"{self.comparison.title}: round {number + 1}"
            with context.recording([job.trial for job in jobs]):
                run_in_slices(context, jobs, title)
                for job in jobs:
                    if job.trial.kind != "discarded":
                        with noting_failure(job.trial):
                            self._grade(job.contender, job.trial)

    def run_contender(self, contender: Contender, number: int) -> None:
        """Run the full job and, while the target is still reached, ever shorter ones.

        A job whose learning rate falls to zero can't be graded on its way: only a job planned to end there shows what
        that much work achieves.
        """
        context = self.context
        while next_job := self._next_job(contender, number):
            as_planned, trial = next_job
            trial.mode_reason = self.why_alone.get(contender.name)
            title = self._title(as_planned, trial)
            context.progress.status(title)
            with context.recording([trial]), noting_failure(trial):
                with context.launch(as_planned, trial, given=self._given(as_planned, trial)) as running:
                    running.run_to_end(contender.device, partial(context.progress.status, title))
                self._grade(as_planned, trial)

    def _next_job(self, contender: Contender, number: int) -> tuple[Contender, Trial] | None:
        """Return the contender with the settings of its next job in a round, and that job's trial."""
        index = self.context.index
        if index.failure(contender) or index.has_finished(contender, number):
            return None
        done = len(index.whole_runs(contender, number))
        params = [contender.params, *self.workload.shorter(contender.params)][done]
        trial = self.context.new_trial(contender, "short" if done else "full", number, self.plan.seed + number)
        return contender.model_copy(update={"params": params}), trial

    def _next_sliced_jobs(self, contenders: list[Contender], number: int) -> list[SlicedJob]:
        index = self.context.index
        jobs = []
        for contender in contenders:
            alone = last_alone(index, contender)
            next_job = self._next_job(contender, number)
            if not alone or not next_job or contender.name in self.why_alone:
                continue
            # The job of the same length, by which one that works by the clock is found out.
            same_jobs = index.whole_runs(contender, alone.round)[len(index.whole_runs(contender, number)) :]
            if same_jobs and (same_jobs[0].wall_s or 0) >= SHORTEST_JOB_S:
                jobs.append(SlicedJob(*next_job, same_jobs[0], given=self._given(*next_job)))
        return jobs

    def _given(self, contender: Contender, trial: Trial) -> dict[str, object]:
        job = self.context.job(contender, trial.seed)
        assert job
        output = self.context.output_of(contender)
        output.unlink(missing_ok=True)
        return {"output": output, **job.inputs}

    def _title(self, contender: Contender, trial: Trial) -> str:
        usual = self.context.contender_of(trial).params
        changes = [
            f"{key}={value:,}"
            for key, value in contender.params.items()
            if isinstance(value, int) and value != usual[key]
        ]
        return " ".join([self.title_of(contender, trial.round), *changes])

    def _grade(self, contender: Contender, trial: Trial) -> None:
        context = self.context
        workload = self.workload
        title = self._title(contender, trial)
        job = context.job(contender, trial.seed)
        assert job
        output = context.output_of(contender)
        context.progress.status(f"{title}, grading")
        grading = workload.grade(output, contender.params, self.comparison.params)
        trial.written_bytes = trial.written_bytes and max(0, trial.written_bytes - output.stat().st_size)
        output.unlink()
        wall_s = trial.wall_s or 0
        trial.grades = [
            Grade(step=0, train_s=wall_s, quality=grading.quality, chance=grading.chance, figures=grading.figures)
        ]
        described = trial.facts.pop("work", None)
        trial.work = (described if isinstance(described, dict) else {}) | grading.work
        if departures := _departures(job.spec, trial.work):
            trial.notes.insert(0, f"ran with {', '.join(departures)}")
        done = len(context.index.whole_runs(contender, trial.round))
        has_shorter = done < len(workload.shorter(context.contender_of(trial).params))
        trial.has_shorter = has_shorter and self.comparison.reaches_target(grading.quality)
        peak = trial.usage.peak_memory_bytes
        cost = f"{format_seconds(wall_s)}, {format_bytes(peak)}" if peak else format_seconds(wall_s)
        context.progress.line(f"{title}: {cost}, {workload.quality_metric} {grading.quality:.4f}")


def _departures(asked: dict[str, Any], done: dict[str, Any]) -> list[str]:
    def differs(key: str) -> bool:
        if isinstance(asked[key], int | float) and isinstance(done[key], int | float):
            return not math.isclose(asked[key], done[key], abs_tol=NEGLIGIBLE.get(key, 0))
        return bool(asked[key] != done[key])

    keys = [key for key in asked if None not in (asked[key], done.get(key)) and differs(key)]
    return [f"{key}={done[key]} (asked: {asked[key]})" for key in keys]
