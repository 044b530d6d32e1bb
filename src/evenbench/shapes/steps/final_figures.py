"""The final figures of quality that two trainings both have, from their trials."""

from __future__ import annotations

import re
import statistics

from evenbench.analysis.quality import Quality, qualities_in
from evenbench.check.quality import chance_in
from evenbench.check.quality_margins import Figure
from evenbench.records.metrics import METRICS, SCORE_UNITS, MetricSpec
from evenbench.records.plan import Comparison, Contender
from evenbench.records.trials import Trial

TRAIN_LOSS = METRICS["train_loss"]
#: The share of the steps, at the end, over which it is the mean. One batch's loss is mostly luck.
LAST_SHARE = 0.1
#: First losses further apart than this factor are other quantities, as a sum and a mean are.
SAME_SCALE = 1.5
#: A script may give its speed a direction too, and being slower is not other work.
SPEED_WORDS = {
    "throughput",
    "latency",
    "speed",
    "time",
    "runtime",
    "seconds",
    "sec",
    "ms",
    "fps",
    "qps",
    "memory",
    "mb",
}


def shared_figures(
    comparison: Comparison, baseline: list[Trial], contender: list[Trial], over_seeds: list[Trial]
) -> list[Figure]:
    """Pair the figures of two contenders' full trials. `over_seeds` has one trial of the baseline for each seed."""
    directions = {name: better for trial in (*contender, *baseline) for name, better in trial.better.items()}
    expected, found, scattered = (
        qualities_in(comparison, _finished(trials), [trial.reported for trial in _finished(trials)], directions)
        for trials in (baseline, contender, over_seeds)
    )
    is_graded = any(trial.grades for trial in baseline)
    figures = []
    for name, quality in expected.items():
        if name not in found or not is_about_quality(quality.spec):
            continue
        by_grader = is_graded and name == comparison.quality_metric
        figures.append(
            Figure(
                quality.spec,
                expected=statistics.fmean(quality.values),
                found=_on_scale_of(quality, statistics.fmean(found[name].values)),
                over_seeds=scattered[name].values if name in scattered else [],
                untrained=chance_in(baseline) if by_grader else None,
                is_reported=any(name in trial.reported for trial in baseline) and not by_grader,
            )
        )
    if not any(figure.spec.name == TRAIN_LOSS.name for figure in figures):
        figures += _train_loss(baseline, contender, over_seeds)
    return figures


def is_about_quality(spec: MetricSpec) -> bool:
    words = set(re.findall("[a-z]+", spec.name.lower()))
    return bool(spec.better) and spec.is_quality and not words & SPEED_WORDS


def trials_over_seeds(baseline: Contender, trials: list[Trial]) -> list[Trial]:
    """Return one finished trial for each seed. A script may seed itself, so its full trials count as one."""
    full = _finished([trial for trial in trials if trial.kind == "full"])
    seeded = _finished([trial for trial in trials if trial.kind == "seed"])
    counted = full[:1] if baseline.command else full
    return list({trial.round: trial for trial in (*counted, *seeded)}.values())


def loss_curve(trial: Trial) -> list[tuple[int, float]]:
    return trial.loop.losses if trial.loop else []


def final_losses(trials: list[Trial]) -> list[float]:
    """Return the mean training loss over the last steps of each trial that finished."""
    losses = []
    for curve in filter(None, map(loss_curve, _finished(trials))):
        starts = [0, *(step for step, _ in curve[:-1])]
        tail_from = (1 - LAST_SHARE) * curve[-1][0]
        tail = [(loss, step - start) for start, (step, loss) in zip(starts, curve, strict=True) if step > tail_from]
        losses.append(sum(loss * steps for loss, steps in tail) / sum(steps for _, steps in tail))
    return losses


def _train_loss(baseline: list[Trial], contender: list[Trial], over_seeds: list[Trial]) -> list[Figure]:
    expected, found = final_losses(baseline), final_losses(contender)
    if not expected or not found:
        return []
    first = _first_loss(baseline)
    if not first or not 1 / SAME_SCALE <= _first_loss(contender) / first <= SAME_SCALE:
        return []
    return [Figure(TRAIN_LOSS, statistics.fmean(expected), statistics.fmean(found), final_losses(over_seeds), first)]


def _first_loss(trials: list[Trial]) -> float:
    return statistics.fmean(curve[0][1] for curve in map(loss_curve, trials) if curve)


def _on_scale_of(baseline: Quality, found: float) -> float:
    """Convert a score where one script gives it in percent and the other as a fraction."""
    expected = statistics.fmean(baseline.values)
    if baseline.spec.unit not in SCORE_UNITS:
        return found
    if expected <= 1 < found:
        return found / 100
    # Otherwise 1 may really be 1%, from a training that collapsed.
    is_close_in_percent = found <= 1 < expected and abs(100 * found - expected) < 0.1 * expected
    return 100 * found if is_close_in_percent else found


def _finished(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.wall_s is not None and not trial.failure]
