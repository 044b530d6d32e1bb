"""Decide from the full trials whether contenders take turns, and how many steps each part of a round has."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from evenbench.analysis.machine_warnings import other_load
from evenbench.analysis.rules import Rules
from evenbench.records.plan import Plan
from evenbench.records.trials import Loop, Trial
from evenbench.shapes.steps.metrics import MIN_STEPS, loops_of, steady_step_s
from evenbench.shapes.steps.warnings import turn_bias
from evenbench.system import machine
from evenbench.system.nvml import visible_gpus

#: A turn of the fastest contender, unless that makes the slowest one's longer than the next limit.
TURN_S = 0.1
LONGEST_TURN_S = 1.0
FEWEST_TURNS = 3
FEW_TURNS = 6
USUAL_TURNS = 10
MOST_TURNS = 40
#: The turns of one round, when steps are slow.
LONGEST_ROUND_S = 60.0
#: The uninterrupted stretch, in turns.
STRETCH_TURNS = 3
#: The first steps, which are timed singly for the compilation in them.
SINGLE_STEPS = 2
MEMORY_SHARE = 0.8
#: Enough to drain what a loader's workers had ready when they were stopped.
QUEUE_STEPS = 8
#: Beside busy neighbours a turn is cut into up to this many pieces, of at least this many steps.
MOST_PIECES = 4
FEWEST_STEPS = 6


@dataclass(frozen=True)
class RoundPlan:
    """The steps of a timing round. They are the same for all contenders, so that they time the very same steps."""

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
    def in_turns(cls, steps: int, turns: int, has_workers: bool) -> RoundPlan:
        skip = math.ceil(steps / 5)
        if has_workers:
            skip = max(skip, min(steps, QUEUE_STEPS))
        return cls(skip, STRETCH_TURNS * steps, turns, skip, steps)

    def in_pieces(self, available: float) -> RoundPlan:
        """Cut the turns shorter. They share a neighbour's bursts out more evenly, though each pays for a wait."""
        pieces = max(1, min(MOST_PIECES, self.steps // FEWEST_STEPS))
        steps = self.steps // pieces
        round_plan = replace(self, turns=self.turns * pieces, skip=math.ceil(steps / 5), steps=steps)
        while round_plan.total_steps > available:
            round_plan = replace(round_plan, turns=round_plan.turns - 1)
        return round_plan

    @property
    def total_steps(self) -> int:
        return SINGLE_STEPS + self.warm_up + self.stretch + self.turns * (self.skip + self.steps)

    def expected_s(self, loops: list[Loop]) -> float:
        startups = [loop.startup_s or 0.0 for loop in loops]
        at_once = min(len(loops), len(machine.usable_cores())) if self.load_together else 1
        first_steps = sum(leg.seconds for loop in loops for leg in loop.warm_up[:1])
        steps_s = self.total_steps * sum(map(steady_step_s, loops))
        return max(*startups, sum(startups) / at_once) + first_steps + steps_s


def recent_loops(rules: Rules) -> list[Loop]:
    """Return each contender's latest loop with a start-up time. The first may have met a cold file cache."""
    recent = []
    for contender in rules.active_contenders:
        loops = loops_of(rules.index.of(contender, "full", "timing"))
        recent.append([loop for loop in loops if loop.startup_s is not None][-1])
    return recent


def plan_round(plan: Plan, rules: Rules, allowance_s: float) -> RoundPlan:
    """Plan a round, within `allowance_s` if that can be done."""
    contenders = rules.active_contenders
    full = [rules.index.of(contender, "full")[0] for contender in contenders]
    loops = recent_loops(rules)
    step_times = [steady_step_s(loop) for loop in loops]
    steps = max(1, min(math.ceil(TURN_S / min(step_times)), int(LONGEST_TURN_S / max(step_times))))
    one_turn_each_s = 1.2 * steps * sum(step_times)
    # An expensive start-up is worth spreading over more turns.
    worthwhile = int(sum(loop.startup_s or 0 for loop in loops) / 2 / one_turn_each_s)
    turns = max(FEWEST_TURNS, min(max(USUAL_TURNS, worthwhile), MOST_TURNS, int(LONGEST_ROUND_S / one_turn_each_s)))

    # A runner goes on for as long as it is timed, but a script ends.
    scripts = [trial for contender, trial in zip(contenders, full, strict=True) if contender.command]
    available = min(map(_known_steps, scripts), default=math.inf)
    reason = _reason_against_turns(plan, rules, full)
    has_workers = any(trial.usage.processes > 1 for trial in scripts)
    while (
        not reason
        and steps > 1
        and RoundPlan.in_turns(steps, min(turns, FEW_TURNS), has_workers).total_steps > available
    ):
        steps = steps * 9 // 10
    round_plan = RoundPlan.in_turns(steps, turns, has_workers)
    while round_plan.turns > FEWEST_TURNS and round_plan.total_steps > available:
        round_plan = replace(round_plan, turns=round_plan.turns - 1)
    if not reason and round_plan.total_steps > available:
        reason = "a script has too few steps for turns"

    shortest = replace(round_plan, turns=min(round_plan.turns, FEW_TURNS))
    if not (reason or scripts) and rules.rounds and shortest.expected_s(loops) > allowance_s:
        round_plan = replace(round_plan, load_together=True)
    while round_plan.turns > FEW_TURNS and round_plan.expected_s(loops) > allowance_s:
        round_plan = replace(round_plan, turns=round_plan.turns - 1)
    if not reason:
        on_cpu = all(trial.facts.get("device", "cpu") == "cpu" for trial in full)
        return round_plan.in_pieces(available) if on_cpu and not has_workers and other_load(rules.index) else round_plan
    whole = int(min(available, round_plan.total_steps)) - SINGLE_STEPS
    warm_up = min(round_plan.stretch, whole // 5)
    return RoundPlan(warm_up, whole - warm_up, reason=reason)


def _known_steps(trial: Trial) -> float:
    assert trial.loop is not None
    if trial.wall_s is not None:
        return max(trial.loop.steps - 1 if trial.loop.breaks else trial.loop.steps, MIN_STEPS)
    return max(trial.loop.total_steps or math.inf, MIN_STEPS)


def _reason_against_turns(plan: Plan, rules: Rules, full: list[Trial]) -> str | None:
    index = rules.index
    if index.last_timing and index.mode == "sequential":
        return index.last_timing.mode_reason
    if plan.turns == "off":
        return "turns are switched off"
    if len(full) < 2:
        return "there is only one contender"
    for contender in rules.active_contenders:
        if contender.image or contender.nodes > 1:
            where = "in a container" if contender.image else "on several nodes"
            return f"{contender.name} runs {where}, where it can't be stopped"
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
    return turn_bias(index)
