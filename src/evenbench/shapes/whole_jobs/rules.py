"""How whole jobs are measured, checked and ranked."""

from __future__ import annotations

from evenbench.analysis.metrics import Metrics
from evenbench.analysis.rows import ResultRow
from evenbench.analysis.rules import LEAST_S, ResultsByName, Rules
from evenbench.analysis.target import reached_target, target_warnings
from evenbench.check import DECLARED
from evenbench.check.quality import check_quality
from evenbench.check.steps import check_method
from evenbench.records.checks import Check
from evenbench.records.plan import Contender
from evenbench.records.results import Result
from evenbench.records.trials import Trial
from evenbench.shapes.whole_jobs.time_to_target import time_to_target

#: The counts of a job's work that are compared, and how far apart they may lie.
COUNTS = ("vocabulary", "tokens")
COUNT_TOLERANCE = 0.001


class WholeJobRules(Rules):
    """Rank on the time to the target, or else on wall time, and check by counts and by quality."""

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        metrics = Metrics(self.comparison, full)
        metrics.add_wall_time()
        metrics.add_readings()
        metrics.add_grades()
        metrics.add("tokens_per_s", map(_tokens_per_s, metrics.finished), "derived")
        to_target = [self._time_to_target(contender, trial) for trial in full if trial.grades]
        metrics.add_time_to_target(to_target, "derived")
        metrics.add_reported()
        result.metrics = metrics.by_name
        result.primary_metric = "wall_s"
        result.target = self.comparison.quality_target
        result.reached_target = reached_target(self.comparison, full)
        shortest = [trial for trial in self.index.of(contender, "full", "short") if not trial.has_shorter]
        if any(self.comparison.reaches_target(grade.quality) for trial in shortest for grade in trial.grades):
            result.warnings.append(
                "even its shortest job reached the target, so its time to it is not known. Raise `target`."
            )
        result.warnings += target_warnings(self.comparison, self.index.of(contender, "full"))

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        method = check_method(baseline, contender)
        if method == "none":
            return DECLARED
        full = self.index.of(baseline, "full")
        unequal = _unequal_counts(baseline.name, full[0], self.index.of(contender, "full")[0])
        if unequal and method != "quality":
            return unequal
        expected, found = results[baseline.name], results[contender.name]
        return check_quality(self.comparison, baseline.name, full, expected, found, is_two_sided=True)

    def check_across_runs(self, baseline: ResultRow, row: ResultRow) -> Check:
        if row.result.check.cause == "declared":
            return row.result.check
        unequal = _unequal_counts(baseline.label, baseline.full[0], row.full[0])
        if unequal and row.contender and row.contender.check == "auto":
            return unequal
        return check_quality(
            self.comparison, baseline.label, baseline.full, baseline.result, row.result, is_two_sided=True
        )

    def primary_metric(self, ranked: list[Result]) -> str | None:
        return "time_to_quality_s" if all("time_to_quality_s" in result.metrics for result in ranked) else "wall_s"

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        if metric == "time_to_quality_s":
            return [self._time_to_target(contender, trial) or LEAST_S for trial in trials]
        return super().times(contender, trials, metric)

    def _time_to_target(self, contender: Contender, trial: Trial) -> float | None:
        return time_to_target(self.comparison, self.index.whole_runs(contender, trial.round))


def _tokens_per_s(trial: Trial) -> float | None:
    tokens = trial.work.get("tokens")
    return tokens / trial.wall_s if type(tokens) is int and trial.wall_s else None


def _unequal_counts(baseline_name: str, baseline: Trial, trial: Trial) -> Check | None:
    for name in COUNTS:
        expected = baseline.work.get(name)
        found = trial.work.get(name)
        if isinstance(expected, int) and isinstance(found, int) and abs(found - expected) > COUNT_TOLERANCE * expected:
            hint = (
                f"it has {name}={found:,}, and {baseline_name} {expected:,}. Compare the epochs, the minimum count and "
                "the tokenising. If it differs on purpose, say `check: quality`."
            )
            return Check(status="different", by="quality", cause=name, hint=hint)
    return None
