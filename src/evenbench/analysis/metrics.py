"""A contender's metrics, from its trials."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from evenbench.analysis.cost import OF_RATES, OF_SECONDS
from evenbench.analysis.stats.intervals import summarise
from evenbench.flops.rates import device_rates, peak_of
from evenbench.records.plan import Comparison
from evenbench.records.results import Metric, Source
from evenbench.records.trials import Leg, Loop, Trial

HARNESS_METRICS = {"wall_s", "train_s", "startup_s", "compile_s", "step_s", "samples_per_s", "cpu_s", "energy_j"}
HARNESS_METRICS |= {"peak_memory_bytes", "peak_gpu_memory_bytes", "gpu_utilization", "time_to_quality_s"}
HARNESS_METRICS |= {"first_step_s", "billed_cost_usd", *OF_SECONDS, *OF_RATES}


def mean_step_s(legs: Sequence[Leg]) -> float:
    # Never zero, whatever the clock's resolution, since ratios are taken of it.
    return max(sum(leg.seconds for leg in legs) / sum(leg.steps for leg in legs), 1e-9)


def steady_step_s(loop: Loop) -> float:
    """The best estimate of one trial: its turns, or else what it ran uninterrupted after warming up."""
    return mean_step_s(loop.turns or loop.stretches or loop.warm_up[-1:])


def metrics_of(
    comparison: Comparison, timing: list[Trial], full: list[Trial], to_target: list[float | None], origin: Source
) -> dict[str, Metric]:
    """`to_target` has each graded trial's time to the target, and `origin` says how those were had."""
    metrics: dict[str, Metric] = {}

    def add(name: str, values: Iterable[float | None], source: Source = "measured", size: bool = True) -> None:
        if measured := [value for value in values if value is not None]:
            metrics[name] = summarise(measured, source, positive=size)

    loops = [trial.loop for trial in timing or full if trial.loop and trial.loop.warm_up]
    add("step_s", map(steady_step_s, loops))
    startups = [loop.startup_s for loop in loops if loop.startup_s is not None]
    add("startup_s", startups or (trial.loop.startup_s for trial in full if trial.loop))
    alone = [trial.loop for trial in timing + full if trial.loop and trial.loop.warm_up]
    add("first_step_s", (loop.startup_s and loop.startup_s + loop.warm_up[0].seconds for loop in alone), "derived")
    add("compile_s", map(compile_s, loops), "derived")
    batch_size = next((trial.loop.batch_size for trial in full if trial.loop), None)
    if batch_size:
        add("samples_per_s", (batch_size / steady_step_s(loop) for loop in loops), "derived")
        if tokens := next((trial.loop.tokens_per_sample for trial in full if trial.loop), None):
            add("tokens_per_s", (tokens * batch_size / steady_step_s(loop) for loop in loops), "derived")

    for trial, work in ((trial, trial.loop) for trial in full[:1] if trial.loop):
        rates = [1 / steady_step_s(loop) for loop in loops]
        peak = peak_of(trial.facts)
        achieved = [device_rates(rate * work.flops_per_step, 1, peak) for rate in rates if work.flops_per_step]
        for name in ("tflops_per_device", "mfu"):
            add(name, (figures.get(name) for figures in achieved), "derived")
        moved = [rate * work.reduced_bytes for rate in rates if work.reduced_bytes]
        add("algorithm_bytes_per_s", moved, "derived")
        add("bus_bytes_per_s", (rate * 2 * (work.ranks - 1) / work.ranks for rate in moved), "derived")

    finished = [trial for trial in full if trial.wall_s is not None]
    add("wall_s", (trial.wall_s for trial in finished))
    add("train_s", (trial.loop.train_s for trial in finished if trial.loop))
    total = next((trial.loop.total_steps for trial in full if trial.loop), None)
    if total and not finished:
        training = [compile_s(loop) + total * steady_step_s(loop) for loop in loops]
        add("train_s", training, "projected")
        add("wall_s", (metrics["startup_s"].value + seconds for seconds in training), "projected")
    for name in ("cpu_s", "energy_j"):
        add(name, (getattr(trial.usage, name) for trial in finished))
    for name in ("peak_memory_bytes", "peak_gpu_memory_bytes"):
        add(name, (getattr(trial.usage, name) for trial in finished or full))
    add("gpu_utilization", (trial.usage.gpu_utilization for trial in finished or full), size=False)

    graded = [trial for trial in finished if trial.grades]
    add(comparison.quality_metric, (trial.grades[-1].quality for trial in graded), size=False)
    for name in dict.fromkeys(name for trial in graded for name in trial.grades[-1].figures):
        add(name, (trial.grades[-1].figures.get(name) for trial in graded), size=False)
    counted = [(trial.work["tokens"], trial.wall_s) for trial in finished if type(trial.work.get("tokens")) is int]
    add("tokens_per_s", (wall_s and tokens / wall_s for tokens, wall_s in counted), "derived")
    if None not in to_target:  # A mean over only the lucky rounds would flatter.
        add("time_to_quality_s", to_target, origin)

    taken = HARNESS_METRICS | set(metrics)
    for name in dict.fromkeys(name for trial in finished for name in trial.reported):
        values = (trial.reported.get(name) for trial in finished)
        add(f"reported_{name}" if name in taken else name, values, "reported", size=False)
    for name, metric in metrics.items():
        if name.endswith(("accuracy", "gpu_utilization")):
            _clip_to_fraction(metric)
    return metrics


def reached_target(comparison: Comparison, full: list[Trial]) -> bool | None:
    """Did every full trial reach it? None if that is not known."""
    graded = [trial for trial in full if trial.grades]
    missed = missed_target(full, comparison.quality_target)
    if not comparison.quality_target or not graded or (missed and all(trial.wall_s is None for trial in missed)):
        return None
    return not missed


def missed_target(trials: list[Trial], target: float | None) -> list[Trial]:
    """Return the graded ones that never reached it."""
    return [trial for trial in trials if target and trial.grades and first_reached_s(trial, target) is None]


def compile_s(loop: Loop) -> float:
    """What the first steps took beyond as many steady ones."""
    first = loop.warm_up[:2]
    return max(0.0, sum(leg.seconds for leg in first) - steady_step_s(loop) * sum(leg.steps for leg in first))


def first_reached_s(trial: Trial, target: float | None) -> float | None:
    return next((grade.train_s for grade in trial.grades if target and grade.quality >= target), None)


def _clip_to_fraction(metric: Metric) -> None:
    if metric.low is not None and metric.high is not None and 0 <= metric.value <= 1:
        metric.low, metric.high = max(metric.low, 0.0), min(metric.high, 1.0)
