"""The metrics of a job that marks its steps."""

from __future__ import annotations

import statistics

from evenbench.analysis.stats.intervals import summarise
from evenbench.flops.rates import device_rates, peak_of
from evenbench.records.results import Metric
from evenbench.records.timelines import LOSSES, Timeline
from evenbench.records.trials import Trial
from evenbench.shapes.restartable.goodput import GoodputModel

DERIVED = ("samples_per_s", "tokens_per_s", "tflops_per_device", "mfu")
#: They add up and are often zero, so they take the arithmetic mean.
LOSS_METRICS = ("restarts", "redone_steps", *(f"lost_{phase}_s" for phase in LOSSES))
AT_MOST_ONE = ("goodput_fraction", "mfu")


def timelines_of(trials: list[Trial]) -> list[Timeline]:
    return [trial.timeline for trial in trials if trial.timeline]


def timeline_metrics(trials: list[Trial]) -> dict[str, Metric]:
    rounds = [_figures(trial, trial.timeline) for trial in trials if trial.timeline]
    metrics = {}
    for name in dict.fromkeys(name for figures in rounds for name in figures):
        values = [figures[name] for figures in rounds if name in figures]
        metric = summarise(values, "derived" if name in DERIVED else "measured", positive=name not in LOSS_METRICS)
        metric.low = metric.low and max(0.0, metric.low)
        if name in AT_MOST_ONE and metric.high:
            metric.high = min(1.0, metric.high)
        metrics[name] = metric
    timelines = timelines_of(trials)
    if model := GoodputModel.fit(timelines):
        exposed_s = sum(timeline.seconds("steps", "redone", "checkpoint") for timeline in timelines)
        mtbf_s = exposed_s / sum(len(timeline.restored) for timeline in timelines)
        metrics["projected_goodput_fraction"] = Metric(value=model.goodput(mtbf_s), source="projected")
    return metrics


def _figures(trial: Trial, timeline: Timeline) -> dict[str, float]:
    work = trial.work
    rate = work["batch_size"] / timeline.step_s
    return {
        "step_s": timeline.step_s,
        "samples_per_s": rate,
        "tokens_per_s": rate * work["sequence_length"],
        **device_rates(work["flops_per_sample"] * rate, work["devices"], peak_of(trial.facts)),
        "startup_s": timeline.seconds("startup"),
        "train_s": timeline.seconds("steps", *LOSSES),
        "goodput_fraction": timeline.goodput,
        "restarts": len(timeline.restored),
        **{f"lost_{phase}_s": timeline.seconds(phase) for phase in LOSSES},
        "redone_steps": timeline.redone_steps,
        **_checkpoint_figures(timeline),
    }


def _checkpoint_figures(timeline: Timeline) -> dict[str, float]:
    figures = {}
    if timeline.saves:
        figures["checkpoint_stall_s"] = statistics.fmean(save.stall_s for save in timeline.saves)
        figures["checkpoint_bytes"] = timeline.saves[-1].size_bytes
    if writes := [save.write_s for save in timeline.saves if save.write_s]:
        figures["checkpoint_write_s"] = statistics.fmean(writes)
        figures["checkpoint_bytes_per_s"] = figures["checkpoint_bytes"] / figures["checkpoint_write_s"]
    restores = [span.end_s - span.start_s for span in timeline.spans if span.phase == "restore"]
    # A restart from step 0 had no checkpoint to load.
    if loads := [seconds for seconds, step in zip(restores, timeline.restored, strict=False) if step]:
        figures["restore_s"] = statistics.fmean(loads)
    return figures
