"""How a model's runtimes are measured, checked and ranked."""

from __future__ import annotations

import statistics
from functools import cached_property

from evenbench.analysis.metrics import Metrics
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.rules import ResultsByName, Rules
from evenbench.check import DECLARED
from evenbench.check.settings import differing_settings
from evenbench.records.checks import Check
from evenbench.records.loads import PERCENTILES
from evenbench.records.plan import Contender
from evenbench.records.results import Metric, Result
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial
from evenbench.shapes.calls.latencies import calls_in, calls_needed, latency_at
from evenbench.shapes.steps.metrics import loops_of
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.step_times import steady_step_s
from evenbench.shapes.steps.warnings import timing_warnings
from evenbench.shapes.steps.whole_job import WholeJob

#: The metrics of a job in steps that also mean something for calls, which have no end.
OF_STEPS = ("step_s", "mean_step_s", "samples_per_s", "peak_memory_bytes", "peak_gpu_memory_bytes")


class CallRules(StepRules):
    """Rank on the mean time of a call, and check each runtime against the model itself."""

    unfit_baseline = "does not give the model's answers"
    gates_wall_time = False

    @cached_property
    def ranks_whole_runs(self) -> bool:
        return False

    @cached_property
    def whole_job(self) -> WholeJob:
        return WholeJob(ranks_all_steps=super().whole_job.ranks_all_steps)

    @property
    def alike_contenders(self) -> list[Contender]:
        return [each for each in self.active_contenders if not self.flaw(each)]

    def calls_of(self, contender: Contender) -> list[list[float]]:
        """Return the calls that its percentiles are taken of, by trial."""
        in_turns = calls_in(self.index.of(contender, "timing", "tail"))
        has_enough = sum(map(len, in_turns)) >= calls_needed(99)
        return in_turns if has_enough else in_turns + calls_in(self.index.of(contender, "full"))

    def call_s(self, contender: Contender) -> float:
        return statistics.median(map(steady_step_s, loops_of(self.index.of(contender, "full", "timing"))))

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        super().fill(result, contender, timing, full)
        result.last_timed_step = result.saw_end = None
        metrics = Metrics(self.comparison, full)
        metrics.by_name = {name: metric for name, metric in result.metrics.items() if name in OF_STEPS}
        if times := self.times(contender, self.counted_trials(contender), "samples_per_s"):
            metrics.add("samples_per_s", [1 / seconds for seconds in times], "derived")
        calls = self.calls_of(contender)
        for percentile in PERCENTILES:
            if latency := latency_at(percentile, calls):
                metrics.by_name[f"latency_p{percentile}_s"] = latency
        cold = loops_of([trial for trial in full + timing if not trial.facts.get("had_kernels")])
        first = [loop.startup_s + loop.warm_up[0].seconds for loop in cold if loop.startup_s and loop.warm_up]
        metrics.add("first_answer_s", first)
        for name in ("model_bytes", "export_s"):
            metrics.add(name, [full[0].facts.get(name) or None])
        for grade in full[0].grades:
            figures = {"agreement": grade.quality} | grade.figures
            metrics.by_name |= {name: Metric(value=value) for name, value in figures.items()}
        result.metrics = metrics.by_name

    def warnings_of(self, contender: Contender, result: Result) -> list[str]:
        return timing_warnings(self.index, contender)

    def own_check(self, contender: Contender) -> Check | None:
        if contender.check == "none":
            return DECLARED
        checks = [trial.check for trial in self.index.all_of(contender) if trial.check]
        return next((check for check in checks if check.status == "different"), checks[0] if checks else None)

    def flaw(self, contender: Contender) -> Check | None:
        check = self.own_check(contender)
        return check if check and check.status == "different" else None

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        keys = [key for key in self.comparison.work_keys + self.comparison.path_keys if key != "batch_size"]
        differing = differing_settings(keys, baseline, contender)
        if differing and contender.check != "none":
            hint = f"its {differing[0]} setting is not {baseline.name}'s. Sweep it for all contenders."
            return Check(status="different", cause="settings", hint=hint)
        return self.own_check(contender) or Check(status="unchecked", cause="not-compared")

    def work_of(self, run: StoredRun, baseline: ResultRow) -> list[object]:
        return [*super().work_of(run, baseline), baseline.result.work.get("model_version")]

    def hidden_difference(self) -> str:
        return "the model's weights or code"

    def check_by_samples(self, first: Ranking, other: Ranking) -> dict[ResultRow, Check]:
        return Rules.check_by_samples(self, first, other)

    def check_across_runs(self, baseline: ResultRow, row: ResultRow) -> Check:
        return row.result.check  # Each run held it against the same model.

    def have_trained_alike(self, old: ResultRow, new: ResultRow) -> bool:
        return old.result.facts.get("precision") == new.result.facts.get("precision")

    def primary_metric(self, ranked: list[Result]) -> str | None:
        """Rank on samples a second where the batches differ."""
        if len({result.work.get("batch_size") for result in ranked}) > 1:
            return "samples_per_s"
        return ranked[0].primary_metric

    def review(self, ranking: Ranking) -> None:
        if any(row.result.facts.get("inputs") == "made up" for row in ranking.ranked):
            ranking.summary.warnings.append("The inputs are made up. To time and check your own, give --set data=FILE.")
