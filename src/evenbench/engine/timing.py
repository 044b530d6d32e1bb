"""A timing round: each contender starts alone, and then all take turns while the others are stopped."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.engine.pacing import SINGLE_STEPS, Pace
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.plan import Contender

ENDED_EARLY = "ended after far fewer steps than in its full trial. Does it resume from a checkpoint?"


def shuffled(arena: ComparisonContext, contenders: list[Contender], number: int) -> list[Contender]:
    return random.Random(f"{arena.plan.seed}/{arena.comparison.id}/{number}").sample(contenders, len(contenders))


def run_timing_round(arena: ComparisonContext, number: int, pace: Pace, title: str) -> None:
    # Only the baseline can make the weights of `trial.start`, and it may start last. So those are reused.
    seed = arena.plan.seed + (0 if arena.start_file(arena.plan.seed).exists() else number)
    order = shuffled(arena, arena.ledger.live, number)
    if pace.turns:
        _in_turns(arena, order, number, seed, pace, title)
        return
    for contender in order:
        if not arena.ledger.has(contender, "timing", number):
            arena.progress.status(f"{title}, {contender.name}")
            trial = arena.new_trial(contender, "timing", number, seed)
            trial.mode_reason = pace.reason
            with arena.recording([trial]), noting_failure(trial), arena.launch(contender, trial) as contestant:
                _await_loop(contestant, contender)
                _warm_up_and_stretch(contestant, pace)
                contestant.conclude()


def _in_turns(arena: ComparisonContext, order: list[Contender], number: int, seed: int, pace: Pace, title: str) -> None:
    trials = [arena.new_trial(contender, "timing", number, seed) for contender in order]
    entrants = list(zip(order, trials, strict=True))
    waiting: list[RunningTrial] = []
    with arena.recording(trials), ExitStack() as running:
        for group in [entrants] if pace.load_together else [[entrant] for entrant in entrants]:
            arena.progress.status(f"{title}, starting {', '.join(contender.name for contender, _ in group)}")
            launched = []
            for contender, trial in group:
                trial.mode = "turns"
                with noting_failure(trial):
                    launched.append((contender, running.enter_context(arena.launch(contender, trial))))
            for contender, contestant in launched:
                with _stopped_after(contestant):
                    _await_loop(contestant, contender)
                    contestant.loop.startup_s = None if pace.load_together else contestant.loop.startup_s
            for contestant in _alive(contestant for _, contestant in launched):
                with _stopped_after(contestant):
                    _warm_up_and_stretch(contestant, pace)
                waiting.append(contestant)

        dice = random.Random(f"{seed}/{number}")
        for turn in range(pace.turns):
            arena.progress.status(f"{title}, turn {turn + 1} of {pace.turns}")
            waiting = _alive(waiting)
            for contestant in dice.sample(waiting, len(waiting)):
                with _stopped_after(contestant):
                    if leg := contestant.run(pace.steps, skip=pace.skip):
                        contestant.loop.turns.append(leg)
            if any(contestant.ended for contestant in waiting):
                break
        for contestant in _alive(waiting):
            with _stopped_after(contestant):
                contestant.conclude()


@contextmanager
def _stopped_after(contestant: RunningTrial) -> Iterator[None]:
    """Let one contender run, and then stop it, or end it if it has failed."""
    with noting_failure(contestant.trial):
        contestant.tree.resume()
        yield
        contestant.tree.stop()
    if contestant.trial.failure:
        contestant.tree.close()


def _alive(contestants: Iterable[RunningTrial]) -> list[RunningTrial]:
    return [contestant for contestant in contestants if not contestant.trial.failure]


def _await_loop(contestant: RunningTrial, contender: Contender) -> None:
    if not contestant.await_loop(contender.device):
        raise TrialError(ENDED_EARLY)


def _warm_up_and_stretch(contestant: RunningTrial, pace: Pace) -> None:
    legs = (contestant.run(1) for _ in range(SINGLE_STEPS))
    contestant.loop.warm_up = [leg for leg in legs if leg]
    if not (stretch := contestant.run(pace.stretch, skip=pace.warm_up)):
        contestant.conclude()
        raise TrialError(ENDED_EARLY)
    contestant.loop.stretches.append(stretch)
