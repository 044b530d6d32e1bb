"""The check of jobs that work in steps: by their updates or outputs, and by how many steps they take."""

from __future__ import annotations

from typing import Literal

from evenbench.records.checks import Check, CheckRound
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Checking, Contender
from evenbench.records.trials import Trial


def check_method(checking: Checking, baseline: Contender, contender: Contender) -> Literal["steps", "quality", "none"]:
    """Choose how two contenders are compared."""
    if contender.check != "auto":
        return contender.check
    return "steps" if baseline.check == "auto" else baseline.check


def check_steps(index: TrialIndex, baseline: Contender, contender: Contender, checks: CheckRound | None) -> Check:
    """Take what the check round found, and add what the steps that both took can't show: the job's length."""
    check = _from_check_round(baseline, contender, checks)
    if check.status == "different":
        return check
    expected, baseline_slack = _whole_steps(index.of(baseline, "full"))
    steps, slack = _whole_steps(index.of(contender, "full"))
    if expected and steps and abs(steps - expected) > max(baseline_slack, slack):
        hint = (
            f"it takes {steps:,} steps, and {baseline.name} {expected:,}. Compare the epochs, the batch "
            "size, and whether a short last batch is dropped."
        )
        first = {"step": min(steps, expected) + 1, "agreement": None}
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


def _whole_steps(full: list[Trial]) -> tuple[int | None, int]:
    """Return the steps of the whole job, if they are known, and by how many the count may be too high."""
    if not full or not full[0].loop:
        return None, 0
    loop = full[0].loop
    was_cut_short = full[0].wall_s is None
    return loop.total_steps if was_cut_short else loop.steps or loop.total_steps, loop.breaks
