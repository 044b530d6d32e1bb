"""Signs in a stepped job's trials that its figures should not be taken at face value."""

from __future__ import annotations

import math
import statistics

from evenbench.analysis.stats.intervals import t_interval
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.trials import Loop, Trial
from evenbench.shapes.steps.metrics import loops_of, mean_step_s
from evenbench.util.units import count_of, format_seconds

TURN_BIAS_LIMIT = 0.03
DRIFT = 1.5
#: The modules, as a script's process names them, that return from a step before it is done even on a CPU.
ASYNCHRONOUS_MODULES = {"jax", "tensorflow"}


def turn_bias(index: TrialIndex) -> str | None:
    """Say so if a contender's turns disagree with its uninterrupted stretches by more than chance explains."""
    for contender in index.working_contenders:
        gaps = _turn_gaps(index, contender)
        if len(gaps) < 3:
            continue
        gap, low, high = t_interval(gaps, 0.995)
        if abs(gap) > TURN_BIAS_LIMIT and (low > 0 or high < 0):
            side = "less" if gap < 0 else "more"
            return f"{contender.name}'s steps took {abs(math.expm1(gap)):.0%} {side} time in turns than alone"
    return None


def timing_warnings(index: TrialIndex, contender: Contender) -> list[str]:
    trials = index.of(contender, "full", "timing")
    loops = loops_of(trials)
    if not loops:
        return []
    warnings = []
    facts = trials[0].facts
    is_asynchronous = facts.get("queued_gpu_work") or ASYNCHRONOUS_MODULES & set(facts.get("frameworks", ()))
    if is_asynchronous and not loops[0].has_sync and not loops[0].has_weights:
        warnings.append(
            "its framework works asynchronously, and it gives neither `sync` nor `weights` to wait on, so "
            "its step time may be too low."
        )
    if trains_out_of_sight(contender, trials[0]):
        warnings.append("it trains outside the command's process tree, so its memory and CPU time are unknown.")
    if stall := next(filter(None, map(_late_stall, loops)), None):
        warnings.append(stall)
    if drift := next(filter(None, map(_drift, loops_of(index.of(contender, "full")))), None):
        warnings.append(drift)
    gaps = _turn_gaps(index, contender)
    if index.mode == "turns" and 0 < len(gaps) < 3 and max(gaps) < -0.2:
        warnings.append("it ran much faster in turns than alone. Run three rounds or more, or --turns off.")
    return warnings


def trains_out_of_sight(contender: Contender, trial: Trial) -> bool:
    """True if the processes that were metered are not those that trained, as with `docker run` in a command."""
    if not trial.loop or trial.loop.in_tree or contender.nodes > 1 or "helpers" in trial.facts:
        return False
    # A container numbers its processes for itself, and yet they are metered unless a daemon started them.
    return not contender.image or trial.usage.peak_memory_bytes is None


def cut_short_warning(trial: Trial) -> str | None:
    if not trial.loop or trial.wall_s is not None:
        return None
    done = count_of(trial.loop.steps, "step")
    unknown = "Whole-run times are projected" if trial.loop.total_steps else "It has no whole-run times"
    return (
        f"its whole training does not fit the budget, so memory is that of its first {done}. "
        f"{unknown}, and it has no final quality. Raise --budget for them."
    )


def _turn_gaps(index: TrialIndex, contender: Contender) -> list[float]:
    """Return each round's log ratio of its step time in turns to its step time alone."""
    return [
        math.log(mean_step_s(loop.turns) / mean_step_s(loop.stretches))
        for loop in loops_of(index.of(contender, "timing"))
        if loop.turns and loop.stretches
    ]


def _late_stall(loop: Loop) -> str | None:
    legs = loop.stretches + loop.turns
    typical = statistics.median(leg.step_s for leg in legs) if len(legs) >= 3 else math.inf
    for leg in legs:
        extra = leg.seconds - typical * leg.steps
        if extra > 0.5 and leg.step_s > 4 * typical:
            steps = f"steps {leg.end_step - leg.steps + 1}–{leg.end_step}"
            return f"{steps} stalled for {format_seconds(extra)}. Did a new shape make it compile again?"
    return None


def _drift(loop: Loop) -> str | None:
    step_times = [leg.step_s for leg in loop.stretches if leg.seconds > 0.1]
    third = len(step_times) // 3
    if third < 2:
        return None
    early = statistics.median(step_times[:third])
    late = statistics.median(step_times[-third:])
    if late < DRIFT * early:
        return None
    change = f"from {format_seconds(early)} to {format_seconds(late)}"
    return f"its step time drifted {change} during training. Denormals, a leak or heat can do that."
