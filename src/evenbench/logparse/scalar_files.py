"""Makes one log of a job's files of scalars."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from evenbench.errors import InputError
from evenbench.logparse.columns import is_evaluation, plain_name
from evenbench.logparse.scalars import Evaluation, Scalars
from evenbench.logparse.steps import Log

#: Scalars that are this close in time were logged together.
TOGETHER_S = 0.02
#: How many steps NeMo's stated time is the trailing mean of.
SMOOTHING = {"train_step_timing in s": 5}


def log_of(files: Iterable[Scalars], framework: str) -> Log:
    """Join the files of one job: its attempts', its ranks', and those of its evaluations."""
    files = list(files)
    training = [scalars for scalars in files if scalars.values]
    # Keras and `add_scalars` tell evaluations by their folder.
    training = [scalars for scalars in training if not is_evaluation(Path(scalars.file).parent.name)] or training
    log = Log(framework=framework)
    if not training:
        return log
    log.has_dates = all(scalars.is_dated for scalars in training)
    if log.has_dates:
        training.sort(key=lambda scalars: scalars.values[1])
        for other in files:
            if other.is_dated and not any(other is scalars for scalars in training):
                _place_evaluations(other, training)
    _check_is_one_job(training)
    columns = training[0].columns
    log.times_include_pauses = bool(not columns.step_time and columns.clock and columns.clock.runs_on)
    log.has_gaps = any(scalars.has_epoch_clock for scalars in training)
    log.smoothing = SMOOTHING.get(columns.training, 1)
    if plain_name(columns.step) == "_step" and not columns.step_time:
        log.notes.append("its steps are W&B's `_step`, which counts calls of `log` unless they give `step=`.")
    for scalars in training:
        _add_steps(scalars, log)
        if math.isfinite(scalars.loss):
            log.figures["loss"] = scalars.loss
    return log


def _place_evaluations(other: Scalars, training: list[Scalars]) -> None:
    moments = np.array([*other.evaluation_clocks, *other.values[1::3]])
    for scalars in training:
        for index in np.unique(np.searchsorted(np.frombuffer(scalars.values)[1::3], moments)):
            scalars.evaluations[int(index)] = Evaluation(math.nan, math.nan)


def _check_is_one_job(training: list[Scalars]) -> None:
    first = training[0]
    for scalars in training[1:]:
        folders = {Path(first.file).parent, Path(scalars.file).parent}
        is_rank = all(folder.name.startswith("rank") for folder in folders)
        is_apart = len(folders) > 1 or not scalars.is_dated
        if is_apart and not is_rank and scalars.values[0] <= first.values[0]:
            raise InputError(
                f"it holds several runs, since both {first.file} and {scalars.file} begin at step "
                f"{scalars.values[0]:.0f}. Give each run by itself"
            )


def _add_steps(scalars: Scalars, log: Log) -> None:
    values = iter(scalars.values)
    last_step = math.nan
    last_clock = math.nan
    log.expect_restart()
    for index, (step, clock, stated_s) in enumerate(zip(values, values, values, strict=True)):
        if index in scalars.restarts:
            log.expect_restart()
        if evaluation := scalars.evaluations.get(index):
            if _is_together(evaluation, last_clock):
                log.pause(0)
            elif evaluation.step != last_step:
                log.pause()
            else:
                log.pause(evaluation.clock - last_clock)
        # An evaluation that is logged together with a step has come before it.
        following = scalars.evaluations.get(index + 1)
        if following and _is_together(following, clock):
            log.pause()
        log.add(int(step), None, clock, stated_s=stated_s)
        last_step = step
        last_clock = clock


def _is_together(evaluation: Evaluation, clock: float) -> bool:
    return evaluation.clock - clock <= TOGETHER_S
