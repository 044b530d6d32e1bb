"""A timing round: each contender starts alone, and then all take turns while the others are stopped."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.plan import Contender
from evenbench.shapes.steps.metrics import loops_of
from evenbench.shapes.steps.round_plan import SINGLE_STEPS, RoundPlan

ENDED_EARLY = "ended after far fewer steps than in its full trial. Does it stop by the clock, or resume?"


def run_timing_round(
    context: ComparisonContext, order: list[Contender], number: int, round_plan: RoundPlan, title: str
) -> None:
    # Only the baseline can make the weights of `trial.start`, and it may start last. So those are reused.
    has_start = context.start_file(context.plan.seed).exists()
    # An unedited script is timed on the very run that was checked. Under another seed it might stop sooner.
    is_attached = any(loop.is_attached for loop in loops_of(context.index.trials))
    seed = context.plan.seed + (0 if has_start or is_attached else number)
    if round_plan.turns:
        _in_turns(context, order, number, seed, round_plan, title)
        return
    for contender in order:
        if not context.index.has(contender, "timing", number):
            context.progress.status(f"{title}, {contender.name}")
            trial = context.new_trial(contender, "timing", number, seed)
            trial.mode_reason = round_plan.reason
            with context.recording([trial]), noting_failure(trial), context.launch(contender, trial) as running:
                _await_loop(context, running, contender)
                _warm_up_and_stretch(running, round_plan)
                running.conclude()


def _in_turns(
    context: ComparisonContext, order: list[Contender], number: int, seed: int, round_plan: RoundPlan, title: str
) -> None:
    trials = [context.new_trial(contender, "timing", number, seed) for contender in order]
    pairs = list(zip(order, trials, strict=True))
    starting_together = [pairs] if round_plan.load_together else [[pair] for pair in pairs]
    waiting: list[RunningTrial] = []
    with context.recording(trials), ExitStack() as stack:
        for group in starting_together:
            context.progress.status(f"{title}, starting {', '.join(contender.name for contender, _ in group)}")
            launched = []
            for contender, trial in group:
                trial.mode = "turns"
                with noting_failure(trial):
                    launched.append((contender, stack.enter_context(context.launch(contender, trial))))
            for contender, running in launched:
                with _stopped_after(running):
                    _await_loop(context, running, contender)
                    if round_plan.load_together:
                        running.loop.startup_s = None
            for running in _alive(running for _, running in launched):
                with _stopped_after(running):
                    _warm_up_and_stretch(running, round_plan)
                waiting.append(running)

        dice = random.Random(f"{seed}/{number}")
        for turn in range(round_plan.turns):
            context.progress.status(f"{title}, turn {turn + 1} of {round_plan.turns}")
            waiting = _alive(waiting)
            for running in dice.sample(waiting, len(waiting)):
                with _stopped_after(running):
                    if leg := running.run(round_plan.steps, skip=round_plan.skip):
                        running.loop.turns.append(leg)
            if any(running.ended for running in waiting):
                break
        for running in _alive(waiting):
            with _stopped_after(running):
                running.conclude()


@contextmanager
def _stopped_after(running: RunningTrial) -> Iterator[None]:
    """Let one contender run, and then stop it, or end it if it has failed."""
    with noting_failure(running.trial):
        running.tree.resume()
        yield
        running.tree.stop()
    if running.trial.failure:
        running.tree.close()


def _alive(trials: Iterable[RunningTrial]) -> list[RunningTrial]:
    return [running for running in trials if not running.trial.failure]


def _await_loop(context: ComparisonContext, running: RunningTrial, contender: Contender) -> None:
    if not running.await_loop(contender.device):
        raise TrialError(ENDED_EARLY)
    running.loop.count_in_updates(loops_of(context.index.of(contender, "full"))[0].passes_per_step)


def _warm_up_and_stretch(running: RunningTrial, round_plan: RoundPlan) -> None:
    legs = (running.run(1) for _ in range(SINGLE_STEPS))
    running.loop.warm_up = [leg for leg in legs if leg]
    if not (stretch := running.run(round_plan.stretch, skip=round_plan.warm_up)):
        running.conclude()
        raise TrialError(ENDED_EARLY)
    running.loop.stretches.append(stretch)
