"""The metrics of a job that works in steps."""

from __future__ import annotations

from collections.abc import Sequence

from evenbench.analysis.metrics import Metrics
from evenbench.analysis.rules import LEAST_S
from evenbench.analysis.target import first_reached_s
from evenbench.flops.rates import device_rates, peak_of
from evenbench.records.plan import Comparison
from evenbench.records.results import Metric
from evenbench.records.trials import Leg, Loop, Trial

#: A script with fewer steps has no steady state, and is timed as a whole.
MIN_STEPS = 4


def mean_step_s(legs: Sequence[Leg]) -> float:
    return max(sum(leg.seconds for leg in legs) / sum(leg.steps for leg in legs), LEAST_S)


def steady_step_s(loop: Loop) -> float:
    """Return one trial's step time: from its turns, or else from what it ran uninterrupted after warming up."""
    return mean_step_s(loop.turns or loop.stretches or loop.warm_up[-1:])


def compile_s(loop: Loop) -> float:
    """Return what the first steps took beyond as many steady ones."""
    first = loop.warm_up[:2]
    return max(0.0, sum(leg.seconds for leg in first) - steady_step_s(loop) * sum(leg.steps for leg in first))


def loops_of(trials: list[Trial]) -> list[Loop]:
    return [trial.loop for trial in trials if trial.loop]


def step_metrics(comparison: Comparison, timing: list[Trial], full: list[Trial]) -> dict[str, Metric]:
    metrics = Metrics(comparison, full)
    timed = [loop for loop in loops_of(timing or full) if loop.warm_up]
    metrics.add("step_s", map(steady_step_s, timed))
    _add_start(metrics, timed, timing)
    _add_rates(metrics, timed)
    _add_whole_run(metrics, timed)
    metrics.add_readings()
    metrics.add_grades()
    metrics.add_time_to_target([first_reached_s(comparison, trial) for trial in full if trial.grades], "measured")
    metrics.add_reported()
    return metrics.by_name


def _add_start(metrics: Metrics, timed: list[Loop], timing: list[Trial]) -> None:
    startups = [loop.startup_s for loop in timed if loop.startup_s is not None]
    metrics.add("startup_s", startups or [loop.startup_s for loop in loops_of(metrics.full)])
    first_steps = [
        loop.startup_s and loop.startup_s + loop.warm_up[0].seconds
        for loop in loops_of(timing + metrics.full)
        if loop.warm_up
    ]
    metrics.add("first_step_s", first_steps, "derived")
    metrics.add("compile_s", map(compile_s, timed), "derived")


def _add_rates(metrics: Metrics, timed: list[Loop]) -> None:
    """Add what the steps get through in a second. The first full trial says how much a step holds."""
    trial = next((trial for trial in metrics.full if trial.loop), None)
    if not trial or not trial.loop:
        return
    work = trial.loop
    step_times = [steady_step_s(loop) for loop in timed]
    if work.batch_size:
        metrics.add("samples_per_s", [work.batch_size / step_s for step_s in step_times], "derived")
        if work.tokens_per_sample:
            tokens = work.tokens_per_sample * work.batch_size
            metrics.add("tokens_per_s", [tokens / step_s for step_s in step_times], "derived")
    step_rates = [1 / step_s for step_s in step_times]
    if work.flops_per_step:
        achieved = [device_rates(rate * work.flops_per_step, 1, peak_of(trial.facts)) for rate in step_rates]
        for name in ("tflops_per_device", "mfu"):
            metrics.add(name, [figures.get(name) for figures in achieved], "derived")
    if work.reduced_bytes:
        moved = [rate * work.reduced_bytes for rate in step_rates]
        metrics.add("algorithm_bytes_per_s", moved, "derived")
        metrics.add("bus_bytes_per_s", [rate * 2 * (work.ranks - 1) / work.ranks for rate in moved], "derived")


def _add_whole_run(metrics: Metrics, timed: list[Loop]) -> None:
    """Add the whole job's times, which are projected if every full trial was cut short."""
    metrics.add_wall_time()
    metrics.add("train_s", [loop.train_s for loop in loops_of(metrics.finished)])
    total_steps = next((loop.total_steps for loop in loops_of(metrics.full)), None)
    if total_steps and not metrics.finished:
        training = [compile_s(loop) + total_steps * steady_step_s(loop) for loop in timed]
        metrics.add("train_s", training, "projected")
        metrics.add("wall_s", [metrics.by_name["startup_s"].value + seconds for seconds in training], "projected")
