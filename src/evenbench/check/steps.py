"""The check of jobs that work in steps: by their updates or outputs, and by how many steps they take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from evenbench.records.checks import Check, CheckRound
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial


@dataclass(frozen=True)
class Length:
    """The steps of a whole job."""

    steps: int
    #: False for one that was cut short, and so has at least as many.
    is_known: bool
    #: By how many the count may be too high.
    slack: int

    def __str__(self) -> str:
        return f"{self.steps:,}" if self.is_known else f"at least {self.steps:,}"


def check_method(baseline: Contender, contender: Contender) -> Literal["steps", "quality", "none"]:
    """Choose how two contenders are compared."""
    if contender.check != "auto":
        return contender.check
    return "steps" if baseline.check == "auto" else baseline.check


def check_steps(index: TrialIndex, baseline: Contender, contender: Contender, checks: CheckRound | None) -> Check:
    """Take what the check round found, and add what the steps that both took can't show: the job's length."""
    check = _from_check_round(baseline, contender, checks)
    if check.status == "different":
        return check
    ours, theirs = _length(index.of(baseline, "full")), _length(index.of(contender, "full"))
    if not ours or not theirs:
        return check
    shorter, longer = sorted((ours, theirs), key=lambda length: length.steps)
    if shorter.is_known and longer.steps - shorter.steps > max(ours.slack, theirs.slack):
        hint = (
            f"it takes {theirs} steps, and {baseline.name} {ours}. Compare the epochs, the batch "
            "size, and whether a short last batch is dropped."
        )
        first = {"step": shorter.steps + 1, "agreement": None}
        return check.model_copy(update={"status": "different", "cause": "steps", "hint": hint, **first})
    return check


def _from_check_round(baseline: Contender, contender: Contender, checks: CheckRound | None) -> Check:
    if checks and contender.name in checks.checks:
        of_baseline = checks.checks.get(baseline.name)
        # If the reference failed later, its checks still hold through a baseline that matched it.
        if baseline.name == checks.reference or (of_baseline and of_baseline.status == "same"):
            return checks.checks[contender.name].summary()
    if baseline.precision != "fp32" or contender.precision != "fp32":
        return Check(status="unchecked", cause="no-limit", hint="its updates were not compared in this precision.")
    return Check(status="unchecked", cause="not-compared", hint=f"it was not compared with {baseline.name}.")


def _length(full: list[Trial]) -> Length | None:
    if not full or not full[0].loop:
        return None
    loop = full[0].loop
    has_ended = full[0].wall_s is not None
    steps = loop.steps if has_ended else loop.total_steps or loop.steps
    return Length(steps, has_ended or bool(loop.total_steps), loop.breaks) if steps else None
