"""Rank a script's variants on the whole job: its start, compiling, all its steps, and what it does outside them."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace
from functools import cached_property

from evenbench.analysis.rules import LEAST_S
from evenbench.analysis.stats.intervals import summarise
from evenbench.records.plan import Contender
from evenbench.records.results import Result
from evenbench.records.trials import Loop, Trial
from evenbench.shapes.knobs.script import Script, script_of
from evenbench.shapes.knobs.variants import name_of
from evenbench.shapes.steps.metrics import MIN_STEPS, loops_of
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.step_times import StepTimes, timed_legs
from evenbench.shapes.steps.warnings import timing_warnings
from evenbench.shapes.steps.whole_job import WholeJob

#: glibc's settings had an effect if they leave at most this share of the page faults.
FEWER_FAULTS = 0.5
#: A whole run with a larger share of disturbed turns is projected from the others.
MOST_DISTURBED = 0.1


@dataclass(frozen=True)
class JobTime:
    #: What is paid once: start-up, compiling, and the time outside steps.
    fixed_s: float
    step_s: float

    def of(self, steps: int) -> float:
        return max(LEAST_S, self.fixed_s + steps * self.step_s)


class KnobRules(StepRules):
    counts_in_suite = False

    @cached_property
    def ranks_whole_runs(self) -> bool:
        return False

    @cached_property
    def whole_job(self) -> WholeJob:
        return WholeJob()  # Every time here is of the whole job already.

    @property
    def active_contenders(self) -> list[Contender]:
        """Leave out one that ran and did not train, as when the script catches a knob's error."""
        working = self.index.working_contenders
        return [each for each in working if not self.index.of(each, "full") or self._full_loop(each)]

    @property
    def script(self) -> Script | None:
        """What was seen of the baseline."""
        return self._script_of(self.comparison.contenders[0])

    @cached_property
    def knows_length(self) -> bool:
        return bool(self.comparison.job_steps or self._finished(self.comparison.contenders[0]))

    @cached_property
    def steps(self) -> int:
        """The steps of the job, or as many as were seen of it."""
        seen = self._full_loop(self.comparison.contenders[0])
        return self.comparison.job_steps or (seen.steps if seen else 0)

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        super().fill(result, contender, timing, full)
        result.primary_metric = "wall_s"
        result.warnings = timing_warnings(self.index, contender)  # A job that was cut short is told of once, for all.
        counted = self.counted_trials(contender)
        measured = [trial for trial in counted if self._is_measured(trial)]
        if times := self.times(contender, measured or counted or full[:1], "wall_s"):
            result.metrics["wall_s"] = summarise(times, "measured" if measured else "projected")

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        if metric != "wall_s":
            return super().times(contender, trials, metric)
        if not self._full_loop(contender) or not self.steps:
            return []
        return [
            trial.wall_s
            if trial.wall_s and self._is_measured(trial)
            else self.job_time(contender, trial).of(self.steps)
            for trial in trials
        ]

    def job_time(self, contender: Contender, trial: Trial) -> JobTime:
        """Project the job from one trial's steps, and from the contender's full trial for what that did not show."""
        full = self._full_loop(contender)
        assert full and trial.loop
        steady_s = StepTimes.of(trial.loop).steady_s()
        # Those that share the cores with a rival, or a parent's caches, compile in another time.
        first = trial.loop if trial.loop.compiled_alone else full
        compiling_s = max(0.0, sum(leg.seconds - leg.steps * steady_s for leg in first.warm_up))
        step_s = steady_s + max(map(self._stalls_s, (trial.loop, full)))
        return JobTime(self._startup_s + compiling_s + self._outside_s(contender), step_s)

    def against_baseline(self, contender: Contender) -> tuple[JobTime, JobTime]:
        """Return its job's time and the baseline's, from the rounds that they shared, or else their full trials."""
        sides = (contender, self.comparison.contenders[0])
        by_round = [{trial.round: trial for trial in self.counted_trials(side)} for side in sides]
        shared = by_round[0].keys() & by_round[1].keys()
        means = []
        for side, trials in zip(sides, by_round, strict=True):
            paired = [trials[number] for number in shared] or self.index.of(side, "full")[:1]
            times = [self.job_time(side, trial) for trial in paired]
            fixed_s = statistics.fmean(each.fixed_s for each in times)
            means.append(JobTime(fixed_s, statistics.geometric_mean(each.step_s for each in times)))
        return means[0], means[1]

    def why_not_recommended(self, contender: Contender) -> str | None:
        script = self._script_of(contender)
        if not script or not self.script:
            return "did not train"
        in_effect = set(self.index.of(contender, "full")[0].facts.get("knobs") or ())
        is_on_cuda = script.device == "cuda"
        if is_on_cuda or script.page_faults <= FEWER_FAULTS * self.script.page_faults:
            in_effect.add("allocator")
        idle = {knob: value for knob, value in contender.options.items() if knob not in in_effect}
        if not idle:
            return None
        return (
            "had no effect on this script"
            if idle == contender.options
            else f"includes {name_of(idle)}, which had no effect"
        )

    def _is_measured(self, trial: Trial) -> bool:
        """A full trial is slowed by the check, and the first meets a cold file cache, so only a round's counts."""
        if trial.kind != "timing" or trial.wall_s is None or not trial.loop or self.comparison.job_steps:
            return False
        # A wall time holds its disturbed turns too, in which fewer threads would win for the wrong reason.
        legs = timed_legs(trial.loop)
        return sum(leg.is_disturbed for leg in legs) <= MOST_DISTURBED * len(legs)

    def _script_of(self, contender: Contender) -> Script | None:
        return script_of(self.index.of(contender, "full")[0]) if self._full_loop(contender) else None

    def _full_loop(self, contender: Contender) -> Loop | None:
        loops = loops_of(self.index.of(contender, "full")[:1])
        return loops[0] if loops and loops[0].steps >= MIN_STEPS and loops[0].warm_up else None

    def _finished(self, contender: Contender) -> Trial | None:
        return next((trial for trial in self.index.of(contender, "full") if trial.wall_s and trial.loop), None)

    def _stalls_s(self, loop: Loop) -> float:
        """Return what rare costs, such as compiling again for a short last batch, add to each step."""
        return replace(StepTimes.with_stalls_apart(loop), job_steps=self.steps).stalls_s()

    @cached_property
    def _startup_s(self) -> float:
        """The knobs are turned at the first step, so all start alike, and their readings differ only by noise."""
        full = [trial for trial in self.index.trials if trial.kind == "full"]
        return statistics.median([loop.startup_s for loop in loops_of(full) if loop.startup_s] or [0.0])

    def _outside_s(self, contender: Contender) -> float:
        """Return its time for evaluating, saving and exiting, or the baseline's unless both showed theirs."""
        of_baseline = self._finished(self.comparison.contenders[0])
        trial = of_baseline and (self._finished(contender) or of_baseline)
        if not trial or not trial.wall_s or not trial.loop:
            return 0.0
        return max(0.0, trial.wall_s - (trial.loop.startup_s or 0) - trial.loop.train_s)
