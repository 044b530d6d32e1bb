"""Decides from the full trials whether contenders take turns, and how many steps each part of a round has."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from evenbench.analysis.cautions import other_load, turn_bias
from evenbench.analysis.metrics import steady_step_s
from evenbench.records.index import MIN_STEPS, TrialIndex
from evenbench.records.plan import Plan
from evenbench.records.trials import Loop, Trial
from evenbench.system import machine
from evenbench.system.nvml import visible_gpus

#: A turn of the fastest contender, unless that makes the slowest one's longer than the next limit.
TURN_S = 0.1
LONGEST_TURN_S = 1.0
FEWEST_TURNS, FEW_TURNS, USUAL_TURNS, MOST_TURNS = 3, 6, 10, 40
#: The turns of one round, when steps are slow.
LONGEST_ROUND_S = 60.0
#: The uninterrupted stretch, in turns.
STRETCH_TURNS = 3
#: The first steps, which are timed singly for the compilation in them.
SINGLE_STEPS = 2
MEMORY_SHARE = 0.8
#: Enough to drain what a loader's workers had ready when they were stopped.
QUEUE_STEPS = 8
#: Beside busy neighbours a turn is cut into up to so many, of at least so many steps.
MOST_PIECES, FEWEST_STEPS = 4, 6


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
    #: To save a tight budget, all load their frameworks at once. Such a round gives no start-up time.
    load_together: bool = False

    @classmethod
    def in_turns(cls, steps: int, turns: int, has_workers: bool) -> Pace:
        skip = max(math.ceil(steps / 5), min(steps, QUEUE_STEPS) * has_workers)
        return cls(skip, STRETCH_TURNS * steps, turns, skip, steps)

    def in_pieces(self, available: float) -> Pace:
        """Shorter turns share a neighbour's bursts out more evenly, though each pays for one more wait."""
        pieces = max(1, min(MOST_PIECES, self.steps // FEWEST_STEPS))
        steps = self.steps // pieces
        pace = replace(self, turns=self.turns * pieces, skip=math.ceil(steps / 5), steps=steps)
        while pace.total_steps > available:
            pace = replace(pace, turns=pace.turns - 1)
        return pace

    @property
    def total_steps(self) -> int:
        return SINGLE_STEPS + self.warm_up + self.stretch + self.turns * (self.skip + self.steps)

    def expected_s(self, loops: list[Loop]) -> float:
        startups = [loop.startup_s or 0.0 for loop in loops]
        at_once = min(len(loops), len(machine.usable_cores())) if self.load_together else 1
        first_steps = sum(leg.seconds for loop in loops for leg in loop.warm_up[:1])
        steps_s = self.total_steps * sum(map(steady_step_s, loops))
        return max(*startups, sum(startups) / at_once) + first_steps + steps_s


def recent_loops(ledger: TrialIndex) -> list[Loop]:
    """Return each contender's latest loop with a start-up time. The first may have met a cold file cache."""
    loops = ([trial.loop for trial in ledger.of(one, "full", "timing") if trial.loop] for one in ledger.live)
    return [[loop for loop in own if loop.startup_s is not None][-1] for own in loops]


def choose_pace(plan: Plan, ledger: TrialIndex, allowance_s: float) -> Pace:
    """Plan a round, within `allowance_s` if that can be done."""
    full, loops = [ledger.of(one, "full")[0] for one in ledger.live], recent_loops(ledger)
    step_times = [steady_step_s(loop) for loop in loops]
    steps = max(1, min(math.ceil(TURN_S / min(step_times)), int(LONGEST_TURN_S / max(step_times))))
    one_turn_each_s = 1.2 * steps * sum(step_times)
    # A dear start-up is worth spreading over more turns.
    worthwhile = int(sum(loop.startup_s or 0 for loop in loops) / 2 / one_turn_each_s)
    turns = max(FEWEST_TURNS, min(max(USUAL_TURNS, worthwhile), MOST_TURNS, int(LONGEST_ROUND_S / one_turn_each_s)))

    # A runner goes on for as long as it is timed, but a script ends.
    scripts = [trial for one, trial in zip(ledger.live, full, strict=True) if one.command]
    available = min(map(_known_steps, scripts), default=math.inf)
    reason = _reason_against_turns(plan, ledger, full)
    has_workers = any(trial.usage.processes > 1 for trial in scripts)
    while not reason and steps > 1 and Pace.in_turns(steps, min(turns, FEW_TURNS), has_workers).total_steps > available:
        steps = steps * 9 // 10
    pace = Pace.in_turns(steps, turns, has_workers)
    while pace.turns > FEWEST_TURNS and pace.total_steps > available:
        pace = replace(pace, turns=pace.turns - 1)
    if not reason and pace.total_steps > available:
        reason = "a script has too few steps for turns"

    shortest = replace(pace, turns=min(pace.turns, FEW_TURNS))
    if not (reason or scripts) and ledger.rounds() and shortest.expected_s(loops) > allowance_s:
        pace = replace(pace, load_together=True)
    while pace.turns > FEW_TURNS and pace.expected_s(loops) > allowance_s:
        pace = replace(pace, turns=pace.turns - 1)
    if not reason:
        on_cpu = all(trial.facts.get("device", "cpu") == "cpu" for trial in full)
        return pace.in_pieces(available) if on_cpu and not has_workers and other_load(ledger) else pace
    whole = int(min(available, pace.total_steps)) - SINGLE_STEPS
    warm_up = min(pace.stretch, whole // 5)
    return Pace(warm_up, whole - warm_up, reason=reason)


def _known_steps(trial: Trial) -> float:
    assert trial.loop is not None
    if trial.wall_s is not None:
        return max(trial.loop.steps - bool(trial.loop.breaks), MIN_STEPS)
    return max(trial.loop.total_steps or math.inf, MIN_STEPS)


def _reason_against_turns(plan: Plan, ledger: TrialIndex, full: list[Trial]) -> str | None:
    if ledger.last_timing and ledger.mode == "sequential":
        return ledger.last_timing.mode_reason
    if plan.turns == "off":
        return "turns are switched off"
    if len(full) < 2:
        return "there is only one contender"
    for one in ledger.live:
        if one.image or one.nodes > 1:
            return f"{one.name} runs {'in a container' if one.image else 'on several nodes'}, where it can't be stopped"
    for trial in full:
        if trial.loop and trial.loop.ranks > 1:
            return f"{trial.contender} has several ranks, whose deadlines would tick on while stopped"
        if trial.facts.get("helpers"):
            return f"{trial.contender} works on a cluster, where it can't be stopped"
        if trial.loop and not trial.loop.in_tree:
            return f"{trial.contender} trains outside its command's process tree, where it can't be stopped"
    host = sum(trial.usage.peak_memory_bytes or 0 for trial in full)
    if host > MEMORY_SHARE * machine.available_memory_bytes():
        return "the contenders do not fit in memory together"
    on_gpu = sum(trial.usage.peak_gpu_memory_bytes or 0 for trial in full)
    if on_gpu and on_gpu > MEMORY_SHARE * min((gpu.free_bytes() or 0 for gpu in visible_gpus()), default=0):
        return "the contenders do not fit in GPU memory together"
    return turn_bias(ledger)
