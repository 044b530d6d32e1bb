"""A timing round: each contender starts alone, and then all take turns while the others are stopped."""

from __future__ import annotations

import random
from contextlib import ExitStack

from evenbench.engine.arena import Arena, noting_failure
from evenbench.engine.contestant import Contestant
from evenbench.engine.failures import TrialError
from evenbench.engine.pacing import SINGLE_STEPS, Pace
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial


def shuffled(arena: Arena, contenders: list[Contender], number: int) -> list[Contender]:
    return random.Random(f"{arena.plan.seed}/{arena.comparison.id}/{number}").sample(contenders, len(contenders))


def run_timing_round(arena: Arena, number: int, pace: Pace, title: str) -> None:
    # Only the baseline can make the weights of `trial.start`, and it may start last. So those are reused.
    seed = arena.plan.seed + (0 if arena.start_file(arena.plan.seed).exists() else number)
    order = shuffled(arena, arena.ledger.live, number)
    if pace.turns:
        _in_turns(arena, order, number, seed, pace, title)
        return
    for contender in order:
        if not any(trial.round == number for trial in arena.ledger.of(contender, "timing")):
            arena.progress.status(f"{title}, {contender.name}")
            trial = arena.new_trial(contender, "timing", number, seed)
            trial.mode_reason = pace.reason
            with arena.recording([trial]), noting_failure(trial), arena.launch(contender, trial) as contestant:
                _start(contestant, contender, pace)
                contestant.check_finite()


def _in_turns(arena: Arena, order: list[Contender], number: int, seed: int, pace: Pace, title: str) -> None:
    trials: list[Trial] = []
    waiting: list[Contestant] = []
    with arena.recording(trials), ExitStack() as running:
        for contender in order:
            arena.progress.status(f"{title}, starting {contender.name}")
            trials.append(trial := arena.new_trial(contender, "timing", number, seed))
            trial.mode = "turns"
            with noting_failure(trial), ExitStack() as starting:
                contestant = starting.enter_context(arena.launch(contender, trial))
                _start(contestant, contender, pace)
                contestant.tree.stop()
                running.enter_context(starting.pop_all())
                waiting.append(contestant)

        dice = random.Random(f"{seed}/{number}")
        for turn in range(pace.turns):
            arena.progress.status(f"{title}, turn {turn + 1} of {pace.turns}")
            for contestant in dice.sample(waiting, len(waiting)):
                _take_turn(contestant, pace, is_last=turn + 1 == pace.turns)
            waiting = [contestant for contestant in waiting if not contestant.trial.failure]
            if any(contestant.ended for contestant in waiting):
                break


def _start(contestant: Contestant, contender: Contender, pace: Pace) -> None:
    if contestant.await_loop(contender.device):
        legs = (contestant.run(1) for _ in range(SINGLE_STEPS))
        contestant.loop.warm_up = [leg for leg in legs if leg]
        if stretch := contestant.run(pace.stretch, skip=pace.warm_up):
            contestant.loop.stretches.append(stretch)
            return
    raise TrialError("ended after far fewer steps than in its full trial. Does it resume from a checkpoint?")


def _take_turn(contestant: Contestant, pace: Pace, is_last: bool) -> None:
    with noting_failure(contestant.trial):
        contestant.tree.resume()
        if leg := contestant.run(pace.steps, skip=pace.skip):
            contestant.loop.turns.append(leg)
        if is_last:
            contestant.check_finite()
        contestant.tree.stop()
    if contestant.trial.failure:
        contestant.tree.close()
