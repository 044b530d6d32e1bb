"""What a test of the machine measured. What it found is judged by the acceptance."""

from __future__ import annotations

from evenbench.analysis.metrics import Metrics
from evenbench.analysis.rows import ResultRow
from evenbench.analysis.rules import ResultsByName, Rules
from evenbench.records.checks import Check
from evenbench.records.plan import Contender
from evenbench.records.results import Result
from evenbench.records.trials import Trial

#: The rates by which machines are compared, where a test gives one.
SPEEDS = ("bus_bytes_per_s", "tflops_per_device")
#: A test checks its own results, and there is nothing more to compare.
OWN_CHECK = Check(status="unchecked", cause="not-compared")


class DiagnosticRules(Rules):
    gates_wall_time = False

    def round_trials(self, contender: Contender) -> list[Trial]:
        """A tool that exited over a fault has no wall time, and has done its round."""
        return self.index.of(contender, "full")

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        metrics = Metrics(self.comparison, full)
        metrics.add_wall_time()
        metrics.add_readings()
        diagnoses = [trial.diagnosis for trial in full if trial.diagnosis]
        for name in dict.fromkeys(name for diagnosis in diagnoses for name in diagnosis.figures):
            metrics.add(name, (diagnosis.figures.get(name) for diagnosis in diagnoses), "reported")
        result.metrics = metrics.by_name
        result.primary_metric = next((name for name in SPEEDS if name in result.metrics), None)

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        return OWN_CHECK

    def check_across_runs(self, baseline: ResultRow, row: ResultRow) -> Check:
        return OWN_CHECK

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        if len(trials) == 1 and trials[0].paces:  # The stretches of one long trial stand for rounds.
            return [max(stretch) for stretch in zip(*(pace.step_s for pace in trials[0].paces), strict=False)]
        rates = [trial.diagnosis.figures.get(metric or "", 0) for trial in trials if trial.diagnosis]
        return [1 / rate for rate in rates] if all(rates) else []
