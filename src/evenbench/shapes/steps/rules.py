"""How jobs that work in steps are measured, checked and ranked."""

from __future__ import annotations

from functools import cached_property

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.rules import LEAST_S, ResultsByName, Rules
from evenbench.analysis.stats.intervals import summarise
from evenbench.analysis.stats.pairs import RoundTimes
from evenbench.analysis.target import reached_target, target_warnings
from evenbench.check import DECLARED
from evenbench.check.quality_figures import FinalQuality
from evenbench.check.settings import with_settings
from evenbench.check.steps import check_method, check_steps
from evenbench.records.checks import Check
from evenbench.records.plan import Contender
from evenbench.records.results import Result
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial
from evenbench.shapes.steps.across_sites import check_by_samples
from evenbench.shapes.steps.break_even import break_even
from evenbench.shapes.steps.final_figures import TRAIN_LOSS, final_losses, shared_figures, trials_over_seeds
from evenbench.shapes.steps.largest_batch import largest_batch
from evenbench.shapes.steps.metrics import MIN_STEPS, loops_of, step_metrics
from evenbench.shapes.steps.scaling import add_scaling
from evenbench.shapes.steps.step_times import StepTimes, has_enough_left, steady_step_s, timed_legs
from evenbench.shapes.steps.warnings import (
    cut_short_warning,
    disturbance_warnings,
    timing_warnings,
    trains_out_of_sight,
    turn_bias,
)
from evenbench.shapes.steps.whole_job import WholeJob, judge_whole_job
from evenbench.shapes.steps.why import why_of

#: A verdict on one of these holds whatever the batch sizes are.
BATCH_FREE = ("samples_per_s", "cost_per_million_samples_usd", "time_to_quality_s", "cost_to_quality_usd")
#: Without a budget of the user's, a contender leaves after so many rounds in a row with too little left.
MOST_SPOILT_ROUNDS = 3


class StepRules(Rules):
    """Rank on step time, and check by updates or outputs and by final quality."""

    counts_in_suite = True

    @cached_property
    def ranks_whole_runs(self) -> bool:
        """True if a command turned out to have no loop to time, so that all are ranked on wall time."""
        commands = [contender for contender in self.active_contenders if contender.command]
        return any(
            trial.loop is None or (trial.wall_s is not None and trial.loop.steps < MIN_STEPS)
            for contender in commands
            for trial in self.index.of(contender, "check", "full")
        )

    def round_trials(self, contender: Contender) -> list[Trial]:
        return super().round_trials(contender) if self.ranks_whole_runs else self.index.of(contender, "timing")

    def trials_in_rounds(self, contender: Contender) -> list[Trial]:
        trials = super().trials_in_rounds(contender)
        if self.ranks_whole_runs:
            return trials
        # Its rounds in turns are dropped once they have proved biased.
        latest = self.index.latest(contender, "timing")
        return [trial for trial in trials if latest and trial.mode == latest.mode]

    def counted_trials(self, contender: Contender) -> list[Trial]:
        if self.ranks_whole_runs:
            return super().counted_trials(contender)
        trials = self._undisturbed_trials(contender)
        if not self.whole_job.needs_end:
            return trials
        if sum(bool(self._whole_trials(each)) for each in self.alike_contenders) > 1:
            return self._whole_trials(contender)
        return self.index.of(contender, "full")

    @property
    def alike_contenders(self) -> list[Contender]:
        """The active ones that the check round did not find to do different work."""
        checks = self.checks.checks if self.checks else {}
        different = {name for name, check in checks.items() if check.status == "different"}
        return [each for each in self.active_contenders if each.name not in different]

    @cached_property
    def whole_job(self) -> WholeJob:
        if self.ranks_whole_runs:
            return WholeJob()
        timed = [
            each for each in self.alike_contenders if self._undisturbed_trials(each) and self.index.of(each, "full")
        ]
        full = [self.index.of(each, "full")[0] for each in timed]
        return judge_whole_job(list(map(self._undisturbed_trials, timed)), full)

    def _whole_trials(self, contender: Contender) -> list[Trial]:
        return [trial for trial in self._undisturbed_trials(contender) if trial.loop and trial.loop.is_whole]

    def _undisturbed_trials(self, contender: Contender) -> list[Trial]:
        return self._undisturbed_by_name.get(contender.name, [])

    @cached_property
    def _undisturbed_by_name(self) -> dict[str, list[Trial]]:
        return {
            each.name: [trial for trial in self.trials_in_rounds(each) if trial.loop and has_enough_left(trial.loop)]
            for each in self.active_contenders
        }

    def must_start_again(self, contender: Contender) -> bool:
        return not self.ranks_whole_runs and bool(turn_bias(self.index, contender))

    def is_too_disturbed(self, contender: Contender) -> bool:
        last = [] if self.ranks_whole_runs else loops_of(self.trials_in_rounds(contender)[-MOST_SPOILT_ROUNDS:])
        return len(last) == MOST_SPOILT_ROUNDS and not any(map(has_enough_left, last))

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        result.primary_metric = "wall_s" if self.ranks_whole_runs else "step_s"
        result.metrics = step_metrics(self.comparison, timing, full, self.whole_job)
        times = self._step_times(self.counted_trials(contender)) if self.whole_job.ranks_all_steps else []
        if times:
            result.primary_metric = "mean_step_s"
            result.metrics["mean_step_s"] = summarise(times)
        if not self.ranks_whole_runs:
            _add_coverage(result, timing, full)
        if losses := final_losses(full):
            result.metrics.setdefault(TRAIN_LOSS.name, summarise(losses, positive=False))
        if trains_out_of_sight(contender, full[0]):
            for name in ("cpu_s", "peak_memory_bytes"):
                result.metrics.pop(name, None)
        result.target = self.comparison.quality_target
        result.reached_target = reached_target(self.comparison, full)
        result.warnings = self.warnings_of(contender, result)

    def warnings_of(self, contender: Contender, result: Result) -> list[str]:
        full = self.index.of(contender, "full")
        cut_short = cut_short_warning(full[0], result)
        return timing_warnings(self.index, contender) + ([cut_short] if cut_short else self.target_warnings(full))

    def target_warnings(self, full: list[Trial]) -> list[str]:
        return target_warnings(self.comparison, full)

    def add_extras(self, result: Result, contender: Contender) -> None:
        for trial in self.index.of(contender, "profile", "why", "batch"):
            result.profile = result.profile or trial.profile
            result.notes = [*result.notes, *trial.notes]
        if largest := largest_batch(contender, self.index):
            result.metrics["largest_batch_size"] = largest

    def add_relative_metrics(
        self, baseline: Contender, results: ResultsByName, times: dict[str, RoundTimes]
    ) -> list[str]:
        if self.ranks_whole_runs:
            return []
        ranked = [contender for contender in self.comparison.contenders if contender.name in times]
        for contender in ranked:
            result = results[contender.name]
            if contender is not baseline:
                result.why = why_of(self.index, baseline, contender, results[baseline.name], result)
        unranked = [name for name, each in times.items() if not each and results[name].disturbed_turns]
        return add_scaling(ranked, results, times) + disturbance_warnings(unranked, results)

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        quality = self.final_quality(baseline, contender)
        return with_settings(quality.check(), self.comparison, baseline, contender) if quality else DECLARED

    def final_quality(self, baseline: Contender, contender: Contender) -> FinalQuality | None:
        """Pair their final figures, beside what their steps showed. None under `check: none`."""
        method = check_method(baseline, contender)
        if method == "none":
            return None
        by_steps = None
        if method == "steps":
            by_steps = check_steps(self.index, baseline, contender, self.checks)
            by_steps = with_settings(by_steps, self.comparison, baseline, contender)
        # Whole runs go on after the seed trials, and must not open a gap for which none were run.
        counted = 1 if self.ranks_whole_runs else None
        expected, found = (self.index.of(each, "full")[:counted] for each in (baseline, contender))
        over_seeds = trials_over_seeds(baseline, self.index.all_of(baseline))
        figures = shared_figures(self.comparison, expected, found, over_seeds)
        return FinalQuality(self.comparison, baseline.name, figures, _can_vary_seeds(baseline), by_steps)

    def work_of(self, run: StoredRun, baseline: ResultRow) -> list[object]:
        work = super().work_of(run, baseline)
        if self.comparison.use:
            return work
        # Without a workload, only the commands and their files say what the work is.
        commands = [
            [
                run.manifest.plan.portable(contender.command or ""),
                sorted(contender.env.items()),
                [run.manifest.file_hashes.get(name) for name in contender.files],
                _version_of(contender, run),
            ]
            for contender in self.comparison.contenders
        ]
        return [*work, *sorted(commands)]

    def check_by_samples(self, first: Ranking, other: Ranking) -> dict[ResultRow, Check]:
        checks = check_by_samples(self.comparison.checking, first, other)
        return {row: self._quality_across_runs(first.ranked[0], row, check).check() for row, check in checks.items()}

    def check_across_runs(self, baseline: ResultRow, row: ResultRow) -> Check:
        at_home = row.result.check
        quality = self._quality_across_runs(baseline, row, None)
        if at_home.cause == "declared" or (at_home.status == "unchecked" and not quality.figures):
            return at_home
        return quality.check()

    def _quality_across_runs(self, baseline: ResultRow, row: ResultRow, by_steps: Check | None) -> FinalQuality:
        """No seeds can be run any more, so the workload's own figure decides where both have it."""
        assert baseline.contender
        over_seeds = trials_over_seeds(baseline.contender, baseline.trials)
        figures = shared_figures(self.comparison, baseline.full, row.full, over_seeds)
        figures = [figure for figure in figures if figure.spec.name == self.comparison.quality_metric] or figures
        return FinalQuality(self.comparison, baseline.label, figures, _can_vary_seeds(baseline.contender), by_steps)

    def primary_metric(self, ranked: list[Result]) -> str | None:
        """Rank on samples a second where the batch grows with the devices, since a step then says little."""
        growths = {result.params["devices"] if result.params.get("batch_per") == "device" else 1 for result in ranked}
        if len(growths) > 1 and all("samples_per_s" in result.metrics for result in ranked):
            return "samples_per_s"
        return ranked[0].primary_metric

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        times = [trial.wall_s or LEAST_S for trial in trials] if self.ranks_whole_runs else self._step_times(trials)
        if metric != "samples_per_s":
            return times
        loop = self.index.of(contender, "full")[0].loop
        batch_size = (loop and loop.batch_size) or 1
        return [seconds / batch_size for seconds in times]

    def _step_times(self, trials: list[Trial]) -> list[float]:
        if not self.whole_job.ranks_all_steps:
            return list(map(steady_step_s, loops_of(trials)))
        return [StepTimes.with_stalls_apart(loop).mean_s() for loop in loops_of(trials)]

    def review(self, ranking: Ranking) -> None:
        self._withdraw_if_batches_differ(ranking)
        if not self.ranks_whole_runs:
            ranking.summary.break_even = break_even(ranking)

    def _withdraw_if_batches_differ(self, ranking: Ranking) -> None:
        """Name no winner on step time where batch sizes differ: the quickest step may hold the fewest samples."""
        sizes = {loop.batch_size for row in ranking.ranked for loop in loops_of(row.full[:1])} - {None}
        if len(sizes) < 2 or any(result.primary_metric in BATCH_FREE for result in ranking.results):
            return
        summary = ranking.summary
        summary.best = {title: name for title, name in summary.best.items() if title not in ("fastest", "cheapest")}
        summary.leader = summary.runner_up = summary.lead = summary.lead_verdict = None
        rates = ", ".join(f"{row.label} {rate:,.0f}" for row in ranking.ranked if (rate := row.value("samples_per_s")))
        summary.warnings.append(f"Batch sizes differ, so verdicts on a step name no winner. Samples a second: {rates}.")


def _version_of(contender: Contender, run: StoredRun) -> str:
    """Uncommitted changes are known to be the same only among one run's sites."""
    source = contender.source
    if not source:
        return ""
    return f"{source.commit} {run.known_as}" if source.changes else source.commit


def _add_coverage(result: Result, timing: list[Trial], full: list[Trial]) -> None:
    """Say how much of the job was timed, and how much of that was left out."""
    loops = loops_of(timing)
    legs = [leg for loop in loops for leg in timed_legs(loop)]
    result.disturbed_turns = sum(leg.is_disturbed for leg in legs)
    result.turns = len(legs) if result.mode == "turns" or result.disturbed_turns else 0
    result.last_timed_step = max((loop.steps for loop in loops), default=None)
    result.saw_end = any(loop.is_whole for loop in loops) or any(trial.wall_s is not None for trial in full)


def _can_vary_seeds(baseline: Contender) -> bool:
    """A runner takes the trial's seed, and a script's own can be reached only by attaching."""
    return baseline.attach or not baseline.command
