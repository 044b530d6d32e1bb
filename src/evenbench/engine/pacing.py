"""Decides from the full trials whether contenders take turns, and how many steps each part of a round has."""

from __future__ import annotations

import math
from dataclasses import dataclass

from evenbench import machine
from evenbench.analysis.cautions import turn_bias
from evenbench.analysis.ledger import MIN_STEPS, Ledger
from evenbench.analysis.metrics import steady_step_s
from evenbench.nvml import visible_gpus
from evenbench.records.plan import Plan
from evenbench.records.trials import Trial

#: A turn of the fastest contender, unless that makes the slowest one's longer than the next limit.
TURN_S = 0.1
LONGEST_TURN_S = 1.0
FEWEST_TURNS, USUAL_TURNS, MOST_TURNS = 3, 10, 40
#: The turns of one round, when steps are slow.
LONGEST_ROUND_S = 60.0
#: The uninterrupted stretch, in turns.
STRETCH_TURNS = 3
#: The first steps, which are timed singly for the compilation in them.
SINGLE_STEPS = 2
MEMORY_SHARE = 0.8


@dataclass(frozen=True)
class Pace:
    """The same for all contenders, so that they time the very same steps."""

    #: Untimed, after the first single steps.
    warm_up: int
    #: Timed, alone.
    stretch: int
    turns: int = 0
    #: Each turn's untimed steps, which drain what a queue gained while stopped, and then its timed ones.
    skip: int = 0
    steps: int = 0
    #: Why there are no turns.
    reason: str | None = None


def choose_pace(plan: Plan, ledger: Ledger) -> Pace:
    full = [ledger.of(one, "full")[0] for one in ledger.live]
    loops = [trial.loop for trial in full if trial.loop]
    step_times = [steady_step_s(loop) for loop in loops]
    steps = max(1, min(math.ceil(TURN_S / min(step_times)), int(LONGEST_TURN_S / max(step_times))))
    one_turn_each_s = (steps + _skip(steps)) * sum(step_times)
    # A dear start-up is worth spreading over more turns.
    turns = min(max(USUAL_TURNS, int(sum(loop.startup_s for loop in loops) / 2 / one_turn_each_s)), MOST_TURNS)
    turns = max(FEWEST_TURNS, min(turns, int(LONGEST_ROUND_S / one_turn_each_s)))

    # A runner goes on for as long as it is timed, but a script ends.
    scripts = [trial for one, trial in zip(ledger.live, full, strict=True) if one.command]
    available = min((_known_steps(trial) for trial in scripts), default=math.inf) - SINGLE_STEPS
    if (reason := _reason_against_turns(plan, ledger, full)) is None:
        while steps > 1 and _needed(steps, min(turns, USUAL_TURNS * 2 // 3)) > available:
            steps = steps * 9 // 10
        while turns > FEWEST_TURNS and _needed(steps, turns) > available:
            turns -= 1
        if _needed(steps, turns) <= available:
            return Pace(_skip(steps), STRETCH_TURNS * steps, turns, _skip(steps), steps)
        reason = "a script has too few steps for turns"
    whole = int(min(available, _needed(steps, turns)))
    warm_up = min(STRETCH_TURNS * steps, whole // 5)
    return Pace(warm_up, whole - warm_up, reason=reason)


def _skip(steps: int) -> int:
    return math.ceil(steps / 5)


def _needed(steps: int, turns: int) -> int:
    return _skip(steps) + STRETCH_TURNS * steps + turns * (_skip(steps) + steps)


def _known_steps(trial: Trial) -> float:
    assert trial.loop is not None
    if trial.wall_s is not None:
        return trial.loop.steps - bool(trial.loop.breaks)
    return max(trial.loop.total_steps or math.inf, MIN_STEPS)


def _reason_against_turns(plan: Plan, ledger: Ledger, full: list[Trial]) -> str | None:
    if ledger.last_timing and ledger.mode == "sequential":
        return ledger.last_timing.mode_reason
    if plan.turns == "off":
        return "turns are switched off"
    if len(full) < 2:
        return "there is only one contender"
    for trial in full:
        if trial.loop and trial.loop.ranks > 1:
            return f"{trial.contender} has several ranks, whose deadlines would tick on while stopped"
        if trial.loop and not trial.loop.in_tree:
            return f"{trial.contender} trains outside its command's process tree, where it can't be stopped"
    host = sum(trial.usage.peak_memory_bytes or 0 for trial in full)
    if host > MEMORY_SHARE * machine.available_memory_bytes():
        return "the contenders do not fit in memory together"
    on_gpu = sum(trial.usage.peak_gpu_memory_bytes or 0 for trial in full)
    if on_gpu and on_gpu > MEMORY_SHARE * min((gpu.free_bytes() or 0 for gpu in visible_gpus()), default=0):
        return "the contenders do not fit in GPU memory together"
    return turn_bias(ledger)
