"""The checks of stepped and whole jobs: by updates or outputs, by counts and by quality."""

from __future__ import annotations

from typing import Literal

from evenbench.analysis.metrics import missed_target
from evenbench.check.differences import TOLERANCE
from evenbench.check.outputs import check_outputs
from evenbench.check.updates import Evidence, check_updates
from evenbench.records.checks import Check, CheckRound, UpdateCheck
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Checking, Comparison, Contender
from evenbench.records.results import Metric
from evenbench.records.trials import Loop, Trial

#: A baseline must have closed this share of the gap from chance to perfect for equal quality to mean anything.
MIN_PROGRESS = 0.2
#: Counts of a whole job's work, and how far apart they may lie.
COUNTS, COUNT_TOLERANCE = ("vocabulary", "tokens"), 0.001
DECLARED = Check(status="unchecked", cause="declared", hint="the study says `check: none`.")


def method(checking: Checking, baseline: Contender, contender: Contender) -> Literal["steps", "quality", "none"]:
    """Steps are compared by their updates or their outputs."""
    if contender.check != "auto":
        return contender.check
    if baseline.check != "auto":
        return baseline.check
    # Below float32, honest updates lie further apart than most mistakes do, unless a workload has calibrated them.
    return "steps" if {baseline.precision, contender.precision} <= {"fp32", *checking.tolerances} else "quality"


def compare_steps(checking: Checking, baseline: Evidence, contender: Evidence) -> UpdateCheck:
    """Two precisions are held to the coarser one's tolerance."""
    tolerance = max(checking.tolerances.get(one.precision, TOLERANCE) for one in (baseline, contender))
    if checking.by == "outputs":
        return check_outputs(baseline, contender, tolerance)
    return check_updates(baseline, contender, tolerance, by_name=bool(checking.tolerances))


def check_steps(ledger: TrialIndex, baseline: Contender, contender: Contender, updates: CheckRound | None) -> Check:
    check = _by_updates(baseline, contender, updates)
    unseen = [key for key in ledger.comparison.checking.unseen if baseline.params[key] != contender.params[key]]
    if unseen and check.status != "different":
        hint = f"its {unseen[0]} setting is not {baseline.name}'s. If that is on purpose, say `check: quality`."
        return check.model_copy(update={"status": "different", "cause": "settings", "hint": hint})
    ours, theirs = _finished_loop(ledger, baseline), _finished_loop(ledger, contender)
    if check.status == "different" or not ours or not theirs:
        return check
    steps = _whole_steps(ours), _whole_steps(theirs)
    if steps[0] and steps[1] and abs(steps[0] - steps[1]) > max(ours.breaks, theirs.breaks):
        hint = (
            f"it takes {steps[1]:,} steps, and {baseline.name} {steps[0]:,}. Compare the epochs, the batch "
            "size, and whether a short last batch is dropped."
        )
        return check.model_copy(update={"status": "different", "cause": "steps", "hint": hint})
    return check


def unequal_counts(baseline: str, ours: Trial, theirs: Trial) -> Check | None:
    for name in COUNTS:
        standard, own = ours.work.get(name), theirs.work.get(name)
        if isinstance(standard, int) and isinstance(own, int) and abs(own - standard) > COUNT_TOLERANCE * standard:
            hint = (
                f"it has {name}={own:,}, and {baseline} {standard:,}. Compare the epochs, the minimum count and the "
                "tokenising. If it differs on purpose, say `check: quality`."
            )
            return Check(status="different", by="quality", cause=name, hint=hint)
    return None


def _by_updates(baseline: Contender, contender: Contender, updates: CheckRound | None) -> Check:
    if updates and contender.name in updates.checks:
        check = Check(**updates.checks[contender.name].model_dump(exclude={"tensors"}))
        own = updates.checks.get(baseline.name)
        # If the reference failed later, its checks still hold through a baseline that matched it.
        if baseline.name == updates.reference or (own and own.status == "same"):
            return check
    return Check(status="unchecked", cause="not-compared", hint=f"it was not compared with {baseline.name}.")


def compare_quality(
    comparison: Comparison,
    baseline: str,
    baseline_trials: list[Trial],
    baseline_metrics: dict[str, Metric],
    metrics: dict[str, Metric],
) -> Check:
    name, margin = comparison.quality_metric, comparison.quality_margin
    ours, theirs = baseline_metrics.get(name), metrics.get(name)
    if ours is None or theirs is None:
        hint = (
            f"a check by quality needs both to finish and give their {name}. Raise --budget, or in a script "
            f"call `trial.report({name}=…)`."
        )
        hint = "random data gives no quality to check by." if comparison.params.get("synthetic") else hint
        return Check(status="unchecked", cause="no-quality", hint=hint)
    chance = max((grade.chance for trial in baseline_trials for grade in trial.grades), default=0)
    floor = max(comparison.quality_floor, 2 * margin) if comparison.quality_floor else MIN_PROGRESS * (1 - chance)
    if ours.value < chance + floor:
        hint = f"{baseline}'s {name} of {ours.value:.3g} is near chance, so matching it proves nothing."
        return Check(status="unchecked", cause="near-chance", hint=f"{hint} Train for longer, or on more data.")
    gap = abs(theirs.value - ours.value)
    origin = ", as the scripts report it" if "reported" in (ours.source, theirs.source) else ""
    covered = f"final {name}{origin}: {theirs.value:.4g} against {ours.value:.4g}"
    check = Check(status="same", by="quality", error=gap, tolerance=margin, covered=covered)
    if gap <= margin + 1e-12:
        return check
    hint = f"its {covered}, more than the margin of {margin:g} apart."
    return check.model_copy(update={"status": "different", "cause": "quality", "hint": hint})


def check_target(comparison: Comparison, full: list[Trial]) -> Check:
    """In the open division the work is to reach the target, in every round."""
    goal = f"{comparison.quality_metric} of {comparison.quality_target:g}"
    if not all(trial.grades for trial in full):
        hint = "the harness could not grade it. Give `trial.steps` a `predict` function."
    elif missed := missed_target(full, comparison.quality_target):
        best = max(grade.quality for grade in missed[0].grades)
        hint = f"it stopped at {best:.4g}, short of the target {goal}. Train it for longer, or lower the target."
    else:
        return Check(status="same", by="quality", covered=f"each reached the target {goal}, with a net of its own")
    return Check(status="different", by="quality", cause="target", hint=hint)


def _finished_loop(ledger: TrialIndex, contender: Contender) -> Loop | None:
    """Return the first full trial's loop, with its step count cleared if the harness cut it short."""
    for trial in ledger.of(contender, "full")[:1]:
        if trial.loop:
            return trial.loop if trial.wall_s is not None else trial.loop.model_copy(update={"steps": 0})
    return None


def _whole_steps(loop: Loop) -> int | None:
    return loop.steps or loop.total_steps
