"""The untimed trials that show where the time of a decided difference goes. They take turns, as timed ones do."""

from __future__ import annotations

import math
import random
import shutil
import time
from contextlib import ExitStack, suppress

from pydantic import ValidationError

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.running_trial import RunningTrial
from evenbench.engine.turns import Calm, alive, share_core, stopped_after
from evenbench.records.causes import Breakdown
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.shapes.steps.metrics import loops_of
from evenbench.shapes.steps.round_plan import SINGLE_STEPS, RoundPlan, plan_round
from evenbench.shapes.steps.rules import StepRules

PROFILES = 3
MOST_PROFILED_STEPS = 10
#: The turns that are sampled: for a difference of a tenth, and at the least and the most.
USUAL_TURNS = 15
FEWEST_TURNS = 4
MOST_TURNS = 40
PATIENCE_S = 20.0


def run_why_trials(
    context: ComparisonContext, rules: StepRules, contenders: list[Contender], gap: float, whole_job: bool
) -> None:
    """Run the baseline with those that differ from it. `gap` is the least share by which one does."""
    plan = plan_round(context, rules, contenders, math.inf)
    number = 1 + max((trial.round for trial in context.index.trials if trial.kind == "why"), default=-1)
    wanted = min(MOST_TURNS, max(FEWEST_TURNS, round(USUAL_TURNS * 0.1 / gap)))
    together = [contender for contender in contenders if contender.name not in plan.alone]
    context.progress.status(f"{context.comparison.title}: finding out why")
    for group in filter(None, [together, *([each] for each in contenders if each not in together)]):
        trials = [context.new_trial(contender, "why", number, context.plan.seed) for contender in group]
        with context.recording(trials), ExitStack() as stack:
            why = _WhyRound(context, plan, whole_job, goes_to_end=whole_job or rules.whole_job.needs_end)
            why.run(stack, group, trials, wanted)
            for trial in trials:  # A profiler's failure says nothing of the contender, whose figures stand.
                trial.notes = [f"could not be profiled: it {trial.failure}"] if trial.failure else []
                trial.failure, trial.loop = None, None


class _WhyRound:
    def __init__(self, context: ComparisonContext, plan: RoundPlan, whole_job: bool, goes_to_end: bool) -> None:
        self._context = context
        self._plan = plan
        self._whole_job = whole_job
        self._goes_to_end = goes_to_end and plan.job_steps < math.inf
        self._folder = context.scratch / "why"
        self._calm = Calm(time.monotonic() + PATIENCE_S)
        self._waiting: list[RunningTrial] = []

    def run(self, stack: ExitStack, group: list[Contender], trials: list[Trial], wanted: int) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        self._start(stack, group, trials)
        last_step = min(self._plan.own_last_steps.get(each.name, self._plan.last_step) for each in group)
        steps = int(min(MOST_PROFILED_STEPS, self._plan.steps, (last_step - SINGLE_STEPS) / (4 * PROFILES)))
        for number in range(PROFILES if steps else 0):
            self._profile(number, steps)
        self._ask("stacks", whole_job=self._whole_job)
        legs = self._take_turns(min(last_step, self._plan.job_steps) if self._goes_to_end else last_step, wanted)
        for running in alive(self._waiting):
            with stopped_after(running):
                self._fetch(running, legs)

    def _start(self, stack: ExitStack, group: list[Contender], trials: list[Trial]) -> None:
        context = self._context
        pairs = list(zip(group, trials, strict=True))
        crowd = [pair for pair in pairs if pair[0].attach or not pair[0].command]
        for starting in (crowd, *([pair] for pair in pairs if pair not in crowd)):
            launched = []
            for contender, trial in starting:
                with noting_failure(trial):
                    launched.append((contender, stack.enter_context(context.launch(contender, trial))))
            for contender, running in launched:
                with stopped_after(running):
                    if running.await_loop(contender.device):
                        passes = loops_of(context.index.of(contender, "full"))[0].passes_per_step
                        running.loop.count_in_updates(passes)
                        running.run(SINGLE_STEPS)
                        self._waiting.append(running)

    def _ask(self, what: str, **fields: object) -> None:
        for running in alive(self._waiting):
            with stopped_after(running):
                running.ask(what, **fields)

    def _profile(self, number: int, steps: int) -> None:
        self._wait_for_calm()
        for running in alive(self._waiting):
            with stopped_after(running):
                running.run(min(steps, self._plan.skip))
                refusal = running.ask("operators", path=self._folder / f"{running.trial.id}-{number}").error
                running.run(steps)
                if not refusal:
                    running.ask("end_operators")

    def _take_turns(self, last_step: float, wanted: int) -> dict[int, int]:
        """Return the steps of each turn that counts, by its number."""
        dice = random.Random(self._context.plan.seed)
        taken: dict[int, int] = {}
        calm: dict[int, int] = {}
        while waiting := alive(self._waiting):
            if any(running.ended for running in waiting):
                break
            left = last_step - waiting[0].loop.steps
            has_enough = len(calm) >= wanted or len(taken) >= 3 * wanted
            # What follows a script's last step is not step time. For the whole job it is one more turn.
            is_over = left < 1 and (not self._whole_job or 0 in taken.values())
            if is_over or (has_enough and not self._goes_to_end):
                break
            steps = int(max(1, min(left, self._plan.skip + self._plan.steps)))
            for running in dice.sample(waiting, len(waiting)):
                with stopped_after(running):
                    running.run(steps)
            number = len(taken)
            taken[number] = steps if left >= 1 else 0
            if self._plan.leaves_out and any(each.core_use and each.core_use.is_disturbed for each in waiting):
                self._wait_for_calm()
            else:
                calm[number] = taken[number]
            if self._plan.shares_core:
                share_core(waiting, self._calm.idlest_core or waiting[0].cores[0])
        # A rare cost may lie in any turn.
        return taken if self._goes_to_end or len(calm) < FEWEST_TURNS else calm

    def _wait_for_calm(self) -> None:
        wanted = [running.core_use.wanted_cores for running in self._waiting if running.core_use]
        if self._plan.leaves_out and wanted:
            self._calm.wait_for(max(wanted))

    def _fetch(self, running: RunningTrial, legs: dict[int, int]) -> None:
        path = self._folder / f"{running.trial.id}.json"
        steps = sum(legs.values())
        if steps:
            running.ask("breakdown", path=path, legs=list(legs), steps=steps, passes=running.loop.passes_per_step)
        with suppress(OSError, ValidationError):  # A program in another language does not answer this.
            running.trial.breakdown = Breakdown.model_validate_json(path.read_bytes())
            running.trial.breakdown.covers_whole_job = self._whole_job
