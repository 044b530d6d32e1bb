"""How restartable jobs are measured, checked and ranked."""

from __future__ import annotations

from evenbench.analysis.metrics import whole_run_metrics
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.rules import LEAST_S, ResultsByName, Rules
from evenbench.analysis.stats.pairs import RoundTimes
from evenbench.check import DECLARED
from evenbench.check.settings import with_settings
from evenbench.check.steps import check_steps
from evenbench.records.checks import Check
from evenbench.records.plan import Contender
from evenbench.records.results import Metric, Result
from evenbench.records.trials import Trial
from evenbench.shapes.restartable.metrics import timeline_metrics, timelines_of
from evenbench.shapes.restartable.recovery import check_recovery
from evenbench.shapes.steps.across_sites import check_by_samples


class RestartableRules(Rules):
    """Rank on step time or, once time is lost, on wall time. Check the updates, and that failures changed nothing."""

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        result.primary_metric = "step_s"
        result.metrics = whole_run_metrics(self.comparison, full) | timeline_metrics(full)
        recovery = self._recovery(contender)
        if recovery and recovery.covered:
            result.notes = [*result.notes, f"ended with {recovery.covered}"]
        if contender.device == "cpu" and result.work["devices"] > contender.nodes * len(result.facts["cores"]):
            result.warnings.append("it has more ranks than cores, so its speed says little.")

    def add_relative_metrics(
        self, baseline: Contender, results: ResultsByName, times: dict[str, RoundTimes]
    ) -> list[str]:
        standard = results[baseline.name]
        for result in results.values():
            if result.status == "ok" and result.work["devices"] != standard.work["devices"]:
                efficiency = _tokens_per_device(result) / _tokens_per_device(standard)
                result.metrics["scaling_efficiency"] = Metric(value=efficiency, source="derived")
        return []

    def useful_share(self, result: Result) -> float:
        """Return its goodput, since its rates are those of the useful steps alone."""
        goodput = result.metrics.get("goodput_fraction")
        return goodput.value if goodput else 1.0

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        if "none" in (baseline.check, contender.check):
            return DECLARED
        expected = results[baseline.name].work
        found = results[contender.name].work
        if keys := [key for key in expected if key != "devices" and expected[key] != found[key]]:
            return Check(status="different", by="updates", cause="steps", hint=f"it differs in {', '.join(keys)}.")
        check = check_steps(self.index, baseline, contender, self.checks)
        check = with_settings(check, self.comparison, baseline, contender)
        if check.status == "same" and baseline.precision != contender.precision:
            hint = f"it matches in float32, but trains in {contender.precision}, which made-up tokens can't judge."
            return Check(status="unchecked", cause="no-quality", hint=hint)
        return check

    def flaw(self, contender: Contender) -> Check | None:
        recovery = self._recovery(contender)
        return recovery if recovery and recovery.status == "different" else None

    def check_by_samples(self, first: Ranking, other: Ranking) -> dict[ResultRow, Check]:
        return check_by_samples(self.comparison.checking, first, other)

    def primary_metric(self, ranked: list[Result]) -> str | None:
        return "step_s" if all(result.metrics["goodput_fraction"].value == 1 for result in ranked) else "wall_s"

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        if metric == "step_s":
            return [timeline.step_s or LEAST_S for timeline in timelines_of(trials)]
        return super().times(contender, trials, metric)

    def _recovery(self, contender: Contender) -> Check | None:
        disturbed = timelines_of(self.index.of(contender, "full"))
        undisturbed = timelines_of(self.index.of(contender, "undisturbed"))
        return check_recovery(disturbed, undisturbed[0]) if disturbed and undisturbed else None


def _tokens_per_device(result: Result) -> float:
    return float(result.metrics["tokens_per_s"].value / result.work["devices"])
