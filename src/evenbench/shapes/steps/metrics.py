"""The metrics of a job that works in steps."""

from __future__ import annotations

from evenbench.analysis.metrics import Metrics
from evenbench.analysis.target import first_reached_s
from evenbench.flops.rates import device_rates, peak_of
from evenbench.records.plan import Comparison
from evenbench.records.results import Metric
from evenbench.records.trials import Loop, Trial
from evenbench.shapes.steps.step_times import StepTimes, has_enough_left, steady_step_s
from evenbench.shapes.steps.whole_job import WholeJob

#: A script with fewer steps has no steady state, and is timed as a whole.
MIN_STEPS = 4


def compile_s(loop: Loop) -> float:
    """Return what the first steps took beyond as many steady ones."""
    first = loop.warm_up[:2]
    return max(0.0, sum(leg.seconds for leg in first) - steady_step_s(loop) * sum(leg.steps for leg in first))


def loops_of(trials: list[Trial]) -> list[Loop]:
    return [trial.loop for trial in trials if trial.loop]


def step_metrics(
    comparison: Comparison, timing: list[Trial], full: list[Trial], whole_job: WholeJob
) -> dict[str, Metric]:
    metrics = Metrics(comparison, full)
    usable = [loop for loop in loops_of(timing) if has_enough_left(loop)]
    timed = [loop for loop in usable or loops_of(full) if loop.warm_up]
    step_times = [StepTimes.of(loop).steady_s(whole_job.steady_until) for loop in timed]
    metrics.add("step_s", step_times)
    _add_start(metrics, timed, timing)
    _add_rates(metrics, step_times)
    _add_whole_run(metrics, timed)
    metrics.add_readings()
    metrics.add_grades()
    metrics.add_time_to_target([first_reached_s(comparison, trial) for trial in full if trial.grades], "measured")
    metrics.add_reported()
    return metrics.by_name


def _add_start(metrics: Metrics, timed: list[Loop], timing: list[Trial]) -> None:
    startups = [loop.startup_s for loop in loops_of(timing) or timed if loop.startup_s is not None]
    metrics.add("startup_s", startups or [loop.startup_s for loop in loops_of(metrics.full)])
    first_steps = [
        loop.startup_s and loop.startup_s + loop.warm_up[0].seconds
        for loop in loops_of(timing + metrics.full)
        if loop.warm_up
    ]
    metrics.add("first_step_s", first_steps, "derived")
    metrics.add("compile_s", _compile_times(metrics, timed), "derived")


def _compile_times(metrics: Metrics, timed: list[Loop]) -> list[float]:
    alone = [loop for loop in timed if loop.compiled_alone] or loops_of(metrics.full)
    return [compile_s(loop) for loop in alone if loop.warm_up]


def _add_rates(metrics: Metrics, step_times: list[float]) -> None:
    """Add what the steps get through in a second. The first full trial says how much a step holds."""
    trial = next((trial for trial in metrics.full if trial.loop), None)
    if not trial or not trial.loop:
        return
    work = trial.loop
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
        on_the_bus = work.bus_passes * (work.ranks - 1) / work.ranks
        metrics.add("bus_bytes_per_s", [rate * on_the_bus for rate in moved], "derived")
    if work.copied_bytes:
        metrics.add("copy_bytes_per_s", [rate * work.copied_bytes for rate in step_rates], "derived")


def _add_whole_run(metrics: Metrics, timed: list[Loop]) -> None:
    """Add the whole job's times, which are projected if every full trial was cut short."""
    metrics.add_wall_time()
    metrics.add("train_s", [loop.train_s for loop in loops_of(metrics.finished)])
    total_steps = next((loop.total_steps for loop in loops_of(metrics.full)), None)
    if total_steps and not metrics.finished:
        compiling = metrics.by_name.get("compile_s")
        usual_s = compiling.value if compiling else 0.0
        training = [
            (compile_s(loop) if loop.compiled_alone else usual_s) + total_steps * StepTimes.of(loop).mean_s()
            for loop in timed
        ]
        metrics.add("train_s", training, "projected")
        metrics.add("wall_s", [metrics.by_name["startup_s"].value + seconds for seconds in training], "projected")
