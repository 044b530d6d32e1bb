"""A timing round: one process of each contender, which take turns while the others are stopped."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.engine.parents import Parent
from evenbench.engine.running_trial import RunningTrial
from evenbench.engine.turns import Calm, alive, share_core, stopped_after
from evenbench.records.plan import Contender
from evenbench.records.trials import Kind, Leg, Trial
from evenbench.shapes.steps.metrics import loops_of
from evenbench.shapes.steps.round_plan import SINGLE_STEPS, RoundPlan
from evenbench.shapes.steps.round_size import FEWEST_TURNS
from evenbench.shapes.steps.step_times import has_enough_left

ENDED_EARLY = "ended after far fewer steps than in its full trial. Does it stop by the clock, or resume?"
SPOILT = "other programs disturbed too many turns, so it does not count. Close them, or give --turns all"
#: A round takes up to so many times its turns, to make up for disturbed ones.
MOST_TRIES = 3
#: Turns are disturbed too if a core was slow at this share of the readings between them.
SLOWED_SHARE = 1 / 3


class TimingRound:
    def __init__(
        self,
        context: ComparisonContext,
        number: int,
        plan: RoundPlan,
        title: str,
        left_s: float,
        after_timing: Callable[[RunningTrial], None],
        kind: Kind = "timing",
    ) -> None:
        self._after_timing = after_timing
        self._kind = kind
        self._context = context
        self._number = number
        self._plan = plan
        self._title = title
        self._deadline = time.monotonic() + left_s
        self._calm = Calm(self._deadline, plan.patience_s)
        self._dice = random.Random(f"{context.plan.seed}/{number}")

    def run(self, order: list[Contender]) -> None:
        context = self._context
        for name, parent in list(context.parents.items()):
            if self._plan.renews_parents or not parent.is_open or name not in self._plan.forked:
                context.parents.pop(name).close()
        seed = self._seed()
        together = [contender for contender in order if contender.name not in self._plan.alone]
        groups = [[contender] for contender in order if contender not in together]
        if together:
            groups.insert(self._dice.randint(0, len(groups)), together)
        if self._lacks_start(seed):
            groups.sort(key=lambda group: self._maker_of_start() not in [contender.name for contender in group])
        for group in groups:
            trials = [context.new_trial(contender, self._kind, self._number, seed) for contender in group]
            with context.recording(trials):
                self._run_group(list(zip(group, trials, strict=True)), takes_turns=group is together)
                for trial in trials:
                    if trial.failure and trial.parent:  # The fork may be why, so it gets fresh processes from now on.
                        trial.kind, trial.notes, trial.failure = "discarded", [trial.failure], None
            if not all(has_enough_left(loop) for loop in loops_of(trials) if loop.stretches):
                context.progress.line(f"{self._title}: {SPOILT}")

    def _seed(self) -> int:
        context = self._context
        for parent in context.parents.values():
            return parent.seed  # It has read its job, and all must have the same.
        # An unedited script is timed on the very run that was checked. Under another seed it might stop sooner.
        is_attached = any(loop.is_attached for loop in loops_of(context.index.trials))
        # Only the baseline can make the weights of `trial.start`, and it may start last. So those are reused.
        has_start = self._maker_of_start() or context.start_file(context.plan.seed).exists()
        return context.plan.seed + (0 if has_start or is_attached else self._number)

    def _maker_of_start(self) -> str | None:
        return next((trial.contender for trial in self._context.index.trials if trial.made_start), None)

    def _lacks_start(self, seed: int) -> bool:
        """True in a finished run that goes on, whose scratch folder is gone."""
        return bool(self._maker_of_start()) and not self._context.start_file(seed).exists()

    def _run_group(self, group: list[tuple[Contender, Trial]], takes_turns: bool) -> None:
        for contender, trial in group:
            trial.mode = "turns" if takes_turns else "sequential"
            trial.mode_reason = self._plan.alone.get(contender.name)
        crowd = [pair for pair in group if pair[0].name in self._plan.crowd]
        if self._lacks_start(group[0][1].seed):
            crowd = []
            group = sorted(group, key=lambda pair: pair[0].name != self._maker_of_start())
        with ExitStack() as stack:
            waiting = []
            for starting in filter(None, [crowd, *([pair] for pair in group if pair not in crowd)]):
                waiting += self._start(stack, starting, takes_turns)
            if takes_turns:
                self._take_turns(waiting)
            for running in alive(waiting):
                with stopped_after(running):
                    if not takes_turns:
                        self._run_alone(running)
                    while self._plan.runs_out and not running.ended:
                        running.run(self._plan.steps)
                    self._after_timing(running)
                    running.conclude()

    def _start(
        self, stack: ExitStack, starting: list[tuple[Contender, Trial]], takes_turns: bool
    ) -> list[RunningTrial]:
        """Bring them through their first steps, all at once, and stop them."""
        context = self._context
        context.progress.status(f"{self._title}, starting {', '.join(contender.name for contender, _ in starting)}")
        launched = {}
        for contender, trial in starting:
            with noting_failure(trial):
                is_fresh = len(starting) == 1 and contender.name not in context.parents
                launched[stack.enter_context(self._launch(contender, trial, is_fresh))] = (contender, is_fresh)
        for running, (contender, is_fresh) in launched.items():
            with noting_failure(running.trial):
                if not running.await_loop(contender.device):
                    raise TrialError(ENDED_EARLY)
                loop = running.loop
                loop.count_in_updates(loops_of(context.index.of(contender, "full"))[0].passes_per_step)
                loop.is_whole = False
                end = self._plan.ends[contender.name]
                loop.total_steps = int(end) if end < math.inf else None
                if not is_fresh:
                    loop.startup_s, loop.compiled_alone = None, False
                running.start_leg(1 if is_fresh else SINGLE_STEPS)
        for running in launched:
            with stopped_after(running):
                if not running.trial.failure:
                    legs = [running.finish_leg()]
                    legs += [running.run(1) for _ in range(running.loop.steps, SINGLE_STEPS)]
                    running.loop.warm_up = [leg for leg in legs if leg]
        if takes_turns:
            for running in alive(launched):
                with stopped_after(running):
                    self._stretch(running, self._plan.stretch, self._plan.warm_up)
        return alive(launched)

    def _launch(self, contender: Contender, trial: Trial, is_fresh: bool) -> AbstractContextManager[RunningTrial]:
        context = self._context
        if contender.name not in self._plan.forked:
            return context.launch(contender, trial)
        if contender.name not in context.parents:
            context.parents[contender.name] = Parent(context, contender, trial, is_fresh)
        return context.parents[contender.name].child(trial)

    def _stretch(self, running: RunningTrial, steps: int, skip: int) -> Leg | None:
        leg = running.run(steps, skip)
        if leg:
            leg.is_disturbed = self._plan.leaves_out and bool(running.core_use and running.core_use.is_disturbed)
            running.loop.stretches.append(leg)
        elif not running.loop.stretches:
            running.conclude()
            raise TrialError(ENDED_EARLY)
        return leg

    def _take_turns(self, waiting: list[RunningTrial]) -> None:
        plan = self._plan
        if not waiting:
            return
        cores = sorted({core for running in waiting for core in running.cores})
        probed = self._share_core(waiting, self._dice.choice(cores))
        taken = kept = 0
        while waiting and not any(running.ended for running in waiting):
            left = plan.last_step - waiting[0].loop.steps
            if left < 1 or self._is_done(waiting[0], taken, kept, plan.turns):
                break
            taken += 1
            self._context.progress.status(f"{self._title}, turn {taken}")
            legs, was_slowed = self._one_turn_each(waiting, left, probed if plan.probes_core else [])
            waiting = alive(waiting)
            uses = [running.core_use for running in waiting if running.core_use]
            has_waited = plan.leaves_out and any(use.is_disturbed for use in uses)
            if not has_waited and not was_slowed:
                kept += 1
                continue
            for leg in legs:  # For all, so that they are compared on the same steps and the same machine.
                leg.is_disturbed = True
            if has_waited:
                self._wait_for_calm(max(use.wanted_cores for use in uses))
            core = self._calm.idlest_core if has_waited else self._dice.choice(cores)
            probed = self._share_core(waiting, core) or probed
        for running in waiting:
            running.loop.is_whole = running.loop.steps >= plan.job_steps

    def _one_turn_each(self, waiting: list[RunningTrial], left: float, probed: list[int]) -> tuple[list[Leg], bool]:
        """Return the turns, and whether the probed cores were slow between them."""
        plan = self._plan
        # Turns of one length would always time, or always skip, a cost that comes every so many steps.
        steps = plan.steps + self._dice.randint(-(plan.steps // 4), max(1, plan.steps // 4))
        skip = int(min(plan.skip, left - 1))
        if left - skip <= steps + plan.skip:  # No other turn would fit after it.
            steps = int(left - skip)
        legs = []
        readings = [self._context.core_speeds.any_slowed(probed)]
        for running in self._dice.sample(waiting, len(waiting)):
            with stopped_after(running):
                if leg := running.run(steps, skip):
                    running.loop.turns.append(leg)
                    legs.append(leg)
            readings.append(self._context.core_speeds.any_slowed(probed))
        return legs, sum(readings) >= SLOWED_SHARE * len(readings)

    def _share_core(self, waiting: list[RunningTrial], core: int | None) -> list[int]:
        """Move them to this core if they are to share one, and return it as a list."""
        if not self._plan.shares_core or core is None or not all(core in running.cores for running in waiting):
            return []
        share_core(waiting, core)
        return [core]

    def _run_alone(self, running: RunningTrial) -> None:
        """Time about the same steps as the turns do, in longer legs with no rival between them."""
        plan = self._plan
        loop = running.loop
        last_step = plan.own_last_steps.get(running.trial.contender, plan.last_step)
        skip = int(min(plan.warm_up + plan.stretch, (last_step - loop.steps) // 5))
        steps = math.ceil(plan.turns * (plan.skip + plan.steps) / FEWEST_TURNS)
        taken = kept = 0
        while not running.ended and last_step - loop.steps > skip:
            if self._is_done(running, taken, kept, FEWEST_TURNS):
                break
            self._context.progress.status(f"{self._title}, {running.trial.contender}")
            leg = self._stretch(running, int(min(steps, last_step - loop.steps - skip)), skip)
            if leg and plan.leaves_out and running.trial.contender in plan.out_of_sight:
                leg.is_disturbed = not self._calm.has_room_for(len(running.cores))
            taken += 1
            skip = 0
            if leg and leg.is_disturbed:
                is_seen = running.trial.contender not in plan.out_of_sight
                self._wait_for_calm(
                    running.core_use.wanted_cores if running.core_use and is_seen else len(running.cores)
                )
                skip = int(min(plan.skip, max(0, last_step - loop.steps - 1)))
            else:
                kept += 1
        if not loop.stretches:
            running.conclude()
            raise TrialError(ENDED_EARLY)
        loop.is_whole = loop.steps >= plan.job_steps

    def _is_done(self, running: RunningTrial, taken: int, kept: int, wanted: int) -> bool:
        if self._plan.goes_to_end and running.loop.steps < self._plan.job_steps:
            return False
        is_hopeless = self._calm.has_given_up or time.monotonic() > self._deadline or taken >= MOST_TRIES * wanted
        return kept >= wanted or (is_hopeless and taken >= FEWEST_TURNS)

    def _wait_for_calm(self, cores: float) -> None:
        self._context.progress.status(f"{self._title}, waiting for other programs to leave the cores")
        self._calm.wait_for(cores)
