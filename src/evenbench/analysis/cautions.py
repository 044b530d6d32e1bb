"""Signs in the trials that a figure should not be taken at face value."""

from __future__ import annotations

import math
import statistics

from evenbench.analysis.metrics import mean_step_s, missed_target
from evenbench.analysis.stats.intervals import t_interval
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.trials import Loop
from evenbench.util.units import count_of, format_seconds

TURN_BIAS_LIMIT = 0.03
BUSY_CORES = 0.25
DRIFT = 1.5


def turn_bias(ledger: TrialIndex) -> str | None:
    """Say so if a contender's turns disagree with its uninterrupted stretches by more than chance explains."""
    for contender in ledger.live:
        gaps = _turn_gaps(ledger, contender)
        if len(gaps) < 3:
            continue
        gap, low, high = t_interval(gaps, 0.995)
        if abs(gap) > TURN_BIAS_LIMIT and (low > 0 or high < 0):
            side = "less" if gap < 0 else "more"
            return f"{contender.name}'s steps took {abs(math.expm1(gap)):.0%} {side} time in turns than alone"
    return None


def about_contender(ledger: TrialIndex, contender: Contender) -> list[str]:
    trials = ledger.of(contender, "full", "timing")
    loops = [trial.loop for trial in trials if trial.loop]
    full = ledger.of(contender, "full")
    cautions = []
    if loops and not loops[0].has_sync and not loops[0].has_weights:
        facts = trials[0].facts
        if facts.get("queued_gpu_work") or {"jax", "tensorflow"} & set(facts.get("frameworks", ())):
            cautions.append(
                "its framework works asynchronously, and it gives neither `sync` nor `weights` to wait on, so "
                "its step time may be too low."
            )
    if loops and not loops[0].in_tree and contender.nodes == 1:
        cautions.append("it trains outside the command's process tree, so memory and CPU time miss it.")
    if late := next(filter(None, map(_late_stall, loops)), None):
        cautions.append(late)
    if drift := next(filter(None, (_drift(trial.loop) for trial in full if trial.loop)), None):
        cautions.append(drift)
    gaps = _turn_gaps(ledger, contender)
    if ledger.mode == "turns" and 0 < len(gaps) < 3 and max(gaps) < -0.2:
        cautions.append("it ran much faster in turns than alone. Run three rounds or more, or --turns off.")

    target = ledger.comparison.quality_target
    for trial in full[:1]:
        if trial.loop and trial.wall_s is None:
            done = count_of(trial.loop.steps, "step")
            unknown = "Whole-run times are projected" if trial.loop.total_steps else "It has no whole-run times"
            cautions.append(
                f"its whole training does not fit the budget, so memory is that of its first {done}. "
                f"{unknown}, and it has no final quality. Raise --budget for them."
            )
        elif ledger.comparison.division == "closed" and (missed := missed_target(full, target)):
            when = "" if len(missed) == len(full) else f" in {len(missed)} of {len(full)} full trials"
            cautions.append(f"it never reached the target {ledger.comparison.quality_metric} of {target:g}{when}.")
    return cautions


def other_load(ledger: TrialIndex) -> float | None:
    """Return the cores that other programs used during the trials, if that is enough to matter."""
    loads = [(trial.other_load, trial.spent_s) for trial in ledger.trials if trial.other_load is not None]
    seconds = sum(spent for _, spent in loads)
    load = sum(load * spent for load, spent in loads) / seconds if seconds > 1 else 0.0
    return load if load > BUSY_CORES else None


def about_machine(ledger: TrialIndex) -> list[str]:
    cautions = []
    if load := other_load(ledger):
        cautions.append(f"The machine was busy: other programs used {load:.1f} cores. Close them for tighter figures.")
    throttled = sum(trial.throttled_s or 0 for trial in ledger.trials)
    if throttled > 0.02 * ledger.spent_s > 0:
        cautions.append(f"A CPU quota throttled the trials for {format_seconds(throttled)}. Lower `threads`.")
    return cautions


def _turn_gaps(ledger: TrialIndex, contender: Contender) -> list[float]:
    loops = [trial.loop for trial in ledger.of(contender, "timing") if trial.loop]
    return [
        math.log(mean_step_s(loop.turns) / mean_step_s(loop.stretches))
        for loop in loops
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
    legs = [leg for leg in loop.stretches if leg.seconds > 0.1]
    third = len(legs) // 3
    if third < 2:
        return None
    early, late = (statistics.median(leg.step_s for leg in part) for part in (legs[:third], legs[-third:]))
    if late < DRIFT * early:
        return None
    change = f"from {format_seconds(early)} to {format_seconds(late)}"
    return f"its step time drifted {change} during training. Denormals, a leak or heat can do that."
