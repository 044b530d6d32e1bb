"""The open division: each contender trains a net of its own, and they race to the target."""

from __future__ import annotations

from evenbench.analysis.rows import ResultRow
from evenbench.analysis.rules import LEAST_S, ResultsByName
from evenbench.analysis.target import first_reached_s, missed_target
from evenbench.records.checks import Check
from evenbench.records.plan import Comparison, Contender
from evenbench.records.results import Result
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.view import StepView


class OpenDivisionRules(StepRules):
    unfit_baseline = "missed the target"
    counts_in_suite = False
    ranks_whole_runs = True

    @property
    def active_contenders(self) -> list[Contender]:
        """Those that have always reached the target. One miss is final, so it takes no more of the budget."""
        return [contender for contender in self.index.working_contenders if not self.flaw(contender)]

    def target_warnings(self, full: list[Trial]) -> list[str]:
        return []  # Its check says so.

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        return check_target(self.comparison, self.index.of(contender, "full"))

    def flaw(self, contender: Contender) -> Check | None:
        check = check_target(self.comparison, self.index.of(contender, "full"))
        return check if check.status == "different" else None

    def work_of(self, run: StoredRun, baseline: ResultRow) -> list[object]:
        """Name only the data and the target, since the nets are the contenders' own."""
        comparison = self.comparison
        return [comparison.use, "open", baseline.settings[comparison.path_keys[0]], comparison.quality_target]

    def check_across_runs(self, baseline: ResultRow, row: ResultRow) -> Check:
        return check_target(self.comparison, row.full)

    def primary_metric(self, ranked: list[Result]) -> str | None:
        return "time_to_quality_s"

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        return [first_reached_s(self.comparison, trial) or LEAST_S for trial in trials]


class OpenDivisionView(StepView):
    def evidence(self, names: str, check: Check, worst_error: float) -> str:
        return f"Same goal ({names}): {check.covered}."


def check_target(comparison: Comparison, full: list[Trial]) -> Check:
    """Check that a contender reached the target in every round, which here is the work."""
    goal = f"{comparison.quality_metric} of {comparison.quality_target:g}"
    if not all(trial.grades for trial in full):
        hint = "the harness could not grade it. Give `trial.steps` a `predict` function."
    elif missed := missed_target(comparison, full):
        qualities = [grade.quality for grade in missed[0].grades]
        best = min(qualities) if comparison.has_loss_as_quality else max(qualities)
        hint = f"it stopped at {best:.4g}, short of the target {goal}. Train it for longer, or lower the target."
    else:
        return Check(status="same", by="quality", covered=f"each reached the target {goal}, with a net of its own")
    return Check(status="different", by="quality", cause="target", hint=hint)
