"""The metrics of a job that marks its steps, and whether its failures changed its result."""

from __future__ import annotations

import math
import statistics

from evenbench.analysis.goodput import Recovery
from evenbench.analysis.stats.intervals import summarise
from evenbench.check.differences import TOLERANCE
from evenbench.flops.rates import device_rates, peak_of
from evenbench.records.checks import Check
from evenbench.records.results import Metric, Source
from evenbench.records.timelines import LOSSES, Timeline
from evenbench.records.trials import Trial

DERIVED = ("samples_per_s", "tokens_per_s", "tflops_per_device", "mfu")


def timelines_of(trials: list[Trial]) -> list[Timeline]:
    return [trial.timeline for trial in trials if trial.timeline]


def metrics_of(trials: list[Trial]) -> dict[str, Metric]:
    rounds = [_figures(trial, trial.timeline) for trial in trials if trial.timeline]
    metrics = {}
    for name in dict.fromkeys(name for figures in rounds for name in figures):
        source: Source = "derived" if name in DERIVED else "measured"
        values = [figures[name] for figures in rounds if name in figures]
        metrics[name] = metric = summarise(
            values, source, positive=not name.startswith(("lost_", "restarts", "redone"))
        )
        metric.low = metric.low and max(0.0, metric.low)
        if name in ("goodput_fraction", "mfu") and metric.high:
            metric.high = min(1.0, metric.high)
    timelines = timelines_of(trials)
    if recovery := Recovery.of(timelines):
        exposed_s = sum(timeline.seconds("steps", "redone", "checkpoint") for timeline in timelines)
        mtbf_s = exposed_s / sum(len(timeline.restored) for timeline in timelines)
        metrics["projected_goodput_fraction"] = Metric(value=recovery.goodput(mtbf_s), source="projected")
    return metrics


def _figures(trial: Trial, timeline: Timeline) -> dict[str, float]:
    work, rate = trial.work, trial.work["batch_size"] / timeline.step_s
    figures = {"step_s": timeline.step_s, "samples_per_s": rate, "tokens_per_s": rate * work["sequence_length"]}
    figures |= device_rates(work["flops_per_sample"] * rate, work["devices"], peak_of(trial.facts))
    figures |= {"startup_s": timeline.seconds("startup"), "train_s": timeline.seconds("steps", *LOSSES)}
    figures |= {"goodput_fraction": timeline.goodput, "restarts": len(timeline.restored)}
    figures |= {f"lost_{phase}_s": timeline.seconds(phase) for phase in LOSSES} | {
        "redone_steps": timeline.redone_steps
    }
    if timeline.saves:
        figures["checkpoint_stall_s"] = statistics.fmean(save.stall_s for save in timeline.saves)
        figures["checkpoint_bytes"] = timeline.saves[-1].size_bytes
    if writes := [save.write_s for save in timeline.saves if save.write_s]:
        figures["checkpoint_write_s"] = statistics.fmean(writes)
        figures["checkpoint_bytes_per_s"] = figures["checkpoint_bytes"] / figures["checkpoint_write_s"]
    restores = [span.end_s - span.start_s for span in timeline.spans if span.phase == "restore"]
    if loads := [seconds for seconds, step in zip(restores, timeline.restored, strict=False) if step]:
        figures["restore_s"] = statistics.fmean(loads)
    return figures


def check_recovery(disturbed: list[Timeline], undisturbed: Timeline) -> Check:
    """With over two ranks or on GPUs, sums come in another order after a restart, so equal bits can't be asked for."""
    if all(timeline.weights == undisturbed.weights for timeline in disturbed):
        return Check(status="same", by="updates", error=0.0, covered="the undisturbed run's weights, bit for bit")
    length = math.hypot(*undisturbed.moves) or 1.0
    error = max(
        math.dist(one.moves, undisturbed.moves) / length if len(one.moves) == len(undisturbed.moves) > 0 else 1.0
        for one in disturbed
    )
    check = Check(status="same", by="updates", error=error, tolerance=TOLERANCE)
    if error <= TOLERANCE:
        return check.model_copy(update={"covered": f"the undisturbed run's weights, within {error:.1e} on a sample"})
    hint = (
        f"after its restarts its weights are {error:.1e} from an undisturbed run's. Is the optimiser's state or the "
        "place in the data not restored? Or does it not repeat even undisturbed?"
    )
    return check.model_copy(update={"status": "different", "cause": "recovery", "hint": hint})
