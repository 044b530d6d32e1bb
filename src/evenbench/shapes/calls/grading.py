"""Asks a running trial for its answers, and holds them against the model's own."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from evenbench.check.answers import Answers
from evenbench.check.quantised import Loss
from evenbench.engine.failures import TrialError
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.plan import Contender
from evenbench.records.trials import Grade
from evenbench.shapes.calls.models import Model

#: After its timed calls, each process answers so many of the usual batches again.
CASES_AGAIN = 2


def check_fully(running: RunningTrial, model: Model, contender: Contender, margin: float, scratch: Path) -> None:
    trial, key = running.trial, model.key
    # It would compile other code for another shape, and that is not what is timed.
    unseen = key.other_shapes if trial.facts.get("compiles_each_shape") else []
    cases = [case for case in key.cases if case not in unseen]
    trial.check = key.judge(_answers(running, model.inputs, cases, scratch), cases, contender.precision)
    if contender.precision != "int8" or trial.check.status == "different":
        return
    grading = model.grading
    answers = _answers(running, grading.folder / "inputs", grading.facts["cases"], scratch)
    if answers.refused:
        raise TrialError(f"failed on a row that the model takes: {next(iter(answers.refused.values()))}")
    expected = Answers.read(grading.folder / "expected.npz")
    loss = Loss.of(expected, answers, grading.facts, model.has_classes)
    trial.grades = [Grade(step=0, train_s=0, quality=loss.agreement, figures=loss.figures())]
    labels = grading.facts["labels"] or [0]
    chance = max(map(labels.count, labels)) / len(labels)
    by_quality = loss.judge(margin, model.reference.facts["has_own_data"], chance)
    if trial.check.status == "same" or by_quality.status == "different":
        trial.check = by_quality


def check_again(running: RunningTrial, model: Model, contender: Contender, scratch: Path) -> None:
    """Keep only a finding against it, since the full trial's check covers more."""
    cases = model.key.usual[-CASES_AGAIN:]
    check = model.key.judge(_answers(running, model.inputs, cases, scratch), cases, contender.precision)
    if check.status == "different":
        check.step = running.loop.steps
        check.hint = f"after {running.loop.steps:,} calls, {check.hint}"
        running.trial.check = check


def _answers(running: RunningTrial, folder: Path, cases: Sequence[str], scratch: Path) -> Answers:
    path = scratch.absolute() / "answers.npz"
    reply = running.ask("answers", folder=folder, cases=list(cases), path=path)
    if reply.error or not path.exists():
        raise TrialError(f"gave no answers to check ({reply.error or 'it must hand its call to `serve`'})")
    answers = Answers.read(path)
    os.remove(path)
    return answers
