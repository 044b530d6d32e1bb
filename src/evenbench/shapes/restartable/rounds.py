"""The trials of a job that runs to its end through failures, and marks its steps on the way."""

from __future__ import annotations

import shutil
from contextlib import suppress
from typing import Any

from evenbench.engine.context import noting_failure
from evenbench.engine.failures import TrialError
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.records.timelines import Mark
from evenbench.records.trials import Kind, Trial
from evenbench.shapes.restartable.timelines import timeline_of, unplanned_restarts
from evenbench.shapes.rounds import Rounds, TrialCounts
from evenbench.shapes.steps.check_round import run_check_round
from evenbench.workloads import TrackedWorkload, workload_of_kind

Fault = dict[str, Any]


class RestartableRounds(Rounds):
    @classmethod
    def expected_trials(cls, plan: Plan, comparison: Comparison) -> TrialCounts:
        has_rivals = plan.has_peers or sum(not contender.skip for contender in comparison.contenders) > 1
        checks = {"check": (1, 1)} if has_rivals else {}
        return checks | super().expected_trials(plan, comparison)

    @property
    def workload(self) -> TrackedWorkload:
        return workload_of_kind(self.comparison, TrackedWorkload)

    def before_rounds(self) -> None:
        contenders = self.rules().active_contenders
        if self.plan.has_peers or len(contenders) > 1:
            # It is the parallel layouts that are checked, and only float32 can tell them apart.
            in_float32 = [contender.model_copy(update={"precision": "fp32"}) for contender in contenders]
            run_check_round(self, in_float32, quietly=True)

    def run_contender(self, contender: Contender, number: int) -> None:
        """Run its job with the round's faults, after one undisturbed run.

        All rounds train from one seed, so that this run is the standard for all. Random faults differ.
        """
        faults = self.workload.faults(contender, self.plan.seed + number)
        if faults and not self.context.index.of(contender, "undisturbed"):
            undisturbed = contender.model_copy(update={"params": self.workload.undisturbed(contender.params)})
            self._run_job(undisturbed, "undisturbed", number, [])
        index = self.context.index
        if not index.failure(contender) and not index.has(contender, "full", number):
            self._run_job(contender, "full", number, faults)

    def _run_job(self, contender: Contender, kind: Kind, number: int, faults: list[Fault]) -> None:
        context = self.context
        trial = context.new_trial(contender, kind, number, self.plan.seed)
        trial.work = self.workload.work(contender)
        title = self.title_of(contender, number)
        if kind == "undisturbed":
            title += ", undisturbed"
        with_faults = contender.model_copy(update={"params": contender.params | {"faults": faults}})
        with context.recording([trial]), noting_failure(trial):
            try:
                with context.launch(with_faults, trial) as running:
                    running.run_to_end(contender.device, lambda: self._show(title, running.marks))
            finally:
                shutil.rmtree(context.output_of(contender), ignore_errors=True)
            _add_timeline(trial, running.marks, faults)

    def _show(self, title: str, marks: list[Mark]) -> None:
        state = f"step {marks[-1].step:,}" if marks else "starting"
        self.context.progress.status(f"{title}, {state}")


def _add_timeline(trial: Trial, marks: list[Mark], faults: list[Fault]) -> None:
    """Raise TrialError unless the marks show the whole job, with the planned faults and no others."""
    if unplanned_restarts(marks):
        raise TrialError("restarted with no fault injected. Did it crash, or a save outlast `hang_timeout`?")
    if faults and "after_s" in faults[-1] and sum(mark.name == "fault" for mark in marks) == len(faults):
        raise TrialError(f"used up its {len(faults)} restarts, and then ran undisturbed. Raise `max_restarts`")
    with suppress(ValueError):
        trial.timeline = timeline_of(marks)
        trial.timeline.weights = str(trial.facts.pop("weights", ""))
        trial.timeline.moves = list(map(float, trial.facts.pop("moves", [])))
    done = trial.timeline.steps if trial.timeline else 0
    if done != trial.work["steps"]:
        raise TrialError(f"marked {done:,} of its {trial.work['steps']:,} steps. See `trial.mark`")
