"""How jobs that are known by their logs are measured and ranked."""

from __future__ import annotations

import statistics
from typing import Any

from evenbench.analysis.metrics import whole_run_metrics
from evenbench.analysis.rows import ResultRow
from evenbench.analysis.rules import LEAST_S, ResultsByName, Rules
from evenbench.analysis.stats.intervals import summarise
from evenbench.check import DECLARED
from evenbench.check.quality import check_quality
from evenbench.check.settings import with_settings
from evenbench.check.steps import check_method, check_steps
from evenbench.records.checks import Check
from evenbench.records.imported import Imported
from evenbench.records.plan import Contender
from evenbench.records.results import Result, Source
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial


def logs_of(trials: list[Trial]) -> list[Imported]:
    return [trial.imported for trial in trials if trial.imported]


class LogRules(Rules):
    """Rank on the logged step time, or on a load generator's throughput."""

    def round_trials(self, contender: Contender) -> list[Trial]:
        return [trial for trial in self.index.of(contender, "full") if trial.imported]

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        logs = logs_of(full)
        result.metrics = whole_run_metrics(self.comparison, full)
        by_source: dict[Source, list[dict[str, float]]] = {
            "reported": [log.reported for log in logs],
            "derived": [log.derived for log in logs],
        }
        for source, rounds in by_source.items():
            for name in rounds[0]:
                values = [figures[name] for figures in rounds if name in figures]
                result.metrics[name] = summarise(values, source, positive=min(values) >= 0)
        result.primary_metric = "step_s" if "step_s" in result.metrics else "output_tokens_per_s"
        result.warnings = list(logs[0].warnings)
        if not full[0].wall_s:  # The harness did not run it.
            result.mode = None

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        method = check_method(baseline, contender)
        if method == "none":
            return DECLARED
        if method == "steps":  # A log has no updates, which leaves the settings.
            check = check_steps(self.index, baseline, contender, None)
        else:
            full = self.index.of(baseline, "full")
            check = check_quality(self.comparison, baseline.name, full, results[baseline.name], results[contender.name])
        return with_settings(check, self.comparison, baseline, contender)

    def settings_of(self, run: StoredRun, contender: Contender) -> dict[str, Any]:
        """Return the facts that define its work, as they were given. There is no data to hash."""
        return {key: value for key, value in contender.params.items() if key not in self.comparison.not_work}

    def work_of(self, run: StoredRun, baseline: ResultRow) -> list[object]:
        work = super().work_of(run, baseline)
        if None in baseline.result.params.values():  # Its work is unknown, so it is like no other.
            work += [run.path.name, self.comparison.id]
        return work

    def reported_in(self, trial: Trial) -> dict[str, float]:
        return trial.imported.reported if trial.imported else {}

    def have_trained_alike(self, old: ResultRow, new: ResultRow) -> bool:
        """True if both logs end at one step. Their length is no part of their work, and a loss depends on it."""
        return old.value("last_logged_step") == new.value("last_logged_step")

    def hidden_difference(self) -> str:
        return "facts that a log lacks"

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        logs = logs_of(trials)
        if self.comparison.use:  # It was run, and so has rounds.
            return [statistics.fmean(log.times) for log in logs]
        times = []
        for log in logs:
            times += log.times or [1 / (log.reported["output_tokens_per_s"] or LEAST_S)]
        return times
