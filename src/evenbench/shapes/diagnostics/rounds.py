"""The trial of a test of the machine: it runs to its end, and its workload reads the diagnosis."""

from __future__ import annotations

from functools import partial

from evenbench.engine.context import noting_failure
from evenbench.engine.failures import TrialError
from evenbench.records.diagnoses import Diagnosis
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.records.trials import Trial
from evenbench.shapes.rounds import Rounds, TrialCounts
from evenbench.system.nvml import visible_gpus
from evenbench.workloads import DiagnosticWorkload, GradingError, workload_of_kind


class DiagnosticRounds(Rounds):
    @classmethod
    def expected_trials(cls, plan: Plan, comparison: Comparison) -> TrialCounts:
        repeats = workload_of_kind(comparison, DiagnosticWorkload).repeats
        return super().expected_trials(plan, comparison) if repeats else {"full": (1, 1)}

    @property
    def workload(self) -> DiagnosticWorkload:
        return workload_of_kind(self.comparison, DiagnosticWorkload)

    def run_round(self, contenders: list[Contender]) -> bool:
        if self.rules().rounds and not self.workload.repeats:
            return False
        return super().run_round(contenders)

    def run_contender(self, contender: Contender, number: int) -> None:
        context = self.context
        if context.index.has(contender, "full", number):
            return
        trial = context.new_trial(contender, "full", number, self.plan.seed + number)
        context.output_of(contender).unlink(missing_ok=True)
        show_status = partial(context.progress.status, self.title_of(contender, number))
        with context.recording([trial]), noting_failure(trial):
            try:
                with context.launch(contender, trial, {"gpus": len(visible_gpus())}) as running:
                    running.run_to_end(contender.device, show_status)
            except TrialError as error:
                trial.diagnosis = self._diagnosis_after(error, contender, trial)
                return
            if reason := trial.facts.pop("unavailable", None):
                trial.failure = str(reason)
                trial.unavailable = True
            else:
                trial.diagnosis = self._diagnosis(contender, trial)

    def _diagnosis(self, contender: Contender, trial: Trial) -> Diagnosis:
        log = self.context.run.path / str(trial.log)
        text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
        return self.workload.diagnose(self.context.output_of(contender), text)

    def _diagnosis_after(self, error: TrialError, contender: Contender, trial: Trial) -> Diagnosis:
        """Read a tool that exited with an error, as it does over a fault. Raise the error if it found none."""
        try:
            diagnosis = self._diagnosis(contender, trial)
        except GradingError:
            raise error from None
        if all(finding.outcome in ("pass", "skipped") for finding in diagnosis.findings):
            raise error
        return diagnosis
