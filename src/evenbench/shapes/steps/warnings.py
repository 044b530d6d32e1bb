"""Signs in a stepped job's trials that its figures should not be taken at face value."""

from __future__ import annotations

import math
import statistics

from evenbench.analysis.rules import ResultsByName
from evenbench.analysis.stats.intervals import LAST_EARLY_LOOK, t_interval
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.results import Result
from evenbench.records.trials import Loop, Trial
from evenbench.shapes.steps.metrics import loops_of
from evenbench.shapes.steps.step_times import StepTimes, explained_s, mean_step_s, undisturbed
from evenbench.util.units import count_of, format_seconds

TURN_BIAS_LIMIT = 0.03
NEARBY_TURNS = 4
DRIFT = 1.5
#: The modules, as a script's process names them, that return from a step before it is done even on a CPU.
ASYNCHRONOUS_MODULES = {"jax", "tensorflow"}


def turn_bias(index: TrialIndex, contender: Contender) -> str | None:
    """Say so if a contender takes turns that disagree with its uninterrupted stretches by more than chance explains."""
    gaps = _turn_gaps(index, contender)
    if len(gaps) < 3:
        return None
    gap, low, high = t_interval(gaps, 0.995)
    if abs(gap) <= TURN_BIAS_LIMIT or low <= 0 <= high:
        return None
    if gap < 0 and _only_warmed_up(index.of(contender, "full", "timing"), gap):
        return None
    side = "less" if gap < 0 else "more"
    return f"{contender.name}'s steps took {abs(math.expm1(gap)):.0%} {side} time in turns than alone"


def disturbance_warnings(unranked: list[str], results: ResultsByName) -> list[str]:
    """Say what would help the contenders of whose turns too few are left."""
    if not unranked:
        return []
    disturbed = sum(results[name].disturbed_turns for name in unranked)
    turns = sum(results[name].turns for name in unranked)
    return [
        f"Other programs disturbed {disturbed:,} of {turns:,} turns, which leaves too few for a ratio. Close them, "
        "leave them a core by lowering `threads`, or count disturbed turns too with --turns all."
    ]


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
    if 0 < len(gaps) < 3 and max(gaps) < -0.2:
        warnings.append("it ran much faster in turns than alone. Run three rounds or more, or --turns off.")
    return warnings


def trains_out_of_sight(contender: Contender, trial: Trial) -> bool:
    """True if the processes that were metered are not those that trained, as with `docker run` in a command."""
    if not trial.loop or trial.loop.in_tree or contender.nodes > 1 or "helpers" in trial.facts:
        return False
    # A container numbers its processes for itself, and yet they are metered unless a daemon started them.
    return not contender.image or trial.usage.peak_memory_bytes is None


def cut_short_warning(trial: Trial, result: Result) -> str | None:
    if not trial.loop or trial.wall_s is not None:
        return None
    done = count_of(trial.loop.steps, "step")
    unknown = "Whole-run times are projected" if trial.loop.total_steps else "It has no whole-run times"
    unseen = "" if result.saw_end else " The job's end was not seen, so its verdict holds only for the steps that ran."
    return (
        f"its whole training does not fit the budget, so memory is that of its first {done}. "
        f"{unknown}, and it has no final quality.{unseen} Raise --budget for them."
    )


def _turn_gaps(index: TrialIndex, contender: Contender) -> list[float]:
    """Return each round's log ratio of its step time in turns to its step time alone."""
    latest = index.latest(contender, "timing")
    gaps = []
    for loop in loops_of(index.of(contender, "timing") if latest and latest.mode == "turns" else [])[:LAST_EARLY_LOOK]:
        if not undisturbed(loop.turns) or not undisturbed(loop.stretches):
            continue
        # No stretch is left out for a slow core, so the turns that were must count here, or turns would seem faster.
        turns = [leg.model_copy(update={"is_disturbed": leg.is_disturbed and leg.has_waited}) for leg in loop.turns]
        times = StepTimes.of(loop.model_copy(update={"turns": turns}))
        stretch = loop.stretches[0]
        if not any(step == stretch.end_step for step, _ in times.stalls):
            # Only the turns next to it, since steps may change with time.
            nearby = times.steady if loop.is_whole is None else times.steady[:NEARBY_TURNS]
            gaps.append(math.log(mean_step_s(nearby) / mean_step_s([stretch])))
    return gaps


def _only_warmed_up(trials: list[Trial], gap: float) -> bool:
    """True if its turns were quicker than the stretch before them because they took less work.

    A stop can hide only a wait, as for the clock, a server or a GPU. Turns that gain by that keep the cores busier.
    """
    if not all(trial.is_on_cpu for trial in trials):  # Waiting for a GPU looks like work.
        return False
    busier = []
    for loop in loops_of(trials):
        in_turns = [leg.busy_cores for leg in loop.turns[:NEARBY_TURNS] if leg.busy_cores]
        if in_turns and loop.stretches and loop.stretches[0].busy_cores:
            busier.append(math.log(statistics.fmean(in_turns) / loop.stretches[0].busy_cores))
    return bool(busier) and statistics.fmean(busier) < -gap / 2


def _late_stall(loop: Loop) -> str | None:
    legs = undisturbed(loop.stretches + loop.turns)
    typical = statistics.median(leg.step_s for leg in legs) if len(legs) >= 3 else math.inf
    for leg in legs:
        extra = leg.seconds - explained_s(leg) - typical * leg.steps
        if extra > 0.5 and leg.step_s > 4 * typical:
            steps = f"steps {leg.end_step - leg.steps + 1}–{leg.end_step}"
            question = "Is that a checkpoint, or did a new shape make it compile again?"
            return f"{steps} stalled for {format_seconds(extra)}. {question}"
    return None


def _drift(loop: Loop) -> str | None:
    step_times = [leg.step_s for leg in undisturbed(loop.stretches) if leg.seconds > 0.1]
    third = len(step_times) // 3
    if third < 2:
        return None
    early = statistics.median(step_times[:third])
    late = statistics.median(step_times[-third:])
    if late < DRIFT * early:
        return None
    change = f"from {format_seconds(early)} to {format_seconds(late)}"
    return f"its step time drifted {change} during training. Denormals, a leak or heat can do that."
