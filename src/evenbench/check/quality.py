"""The check by a workload's one figure of quality and a fixed margin, for whole jobs, servers and logs."""

from __future__ import annotations

from evenbench.records.checks import Check
from evenbench.records.plan import Comparison
from evenbench.records.results import Result
from evenbench.records.trials import Trial

#: A baseline must have closed this share of the gap from chance to perfect for equal quality to mean anything.
MIN_PROGRESS = 0.2


def check_quality(
    comparison: Comparison,
    baseline_name: str,
    baseline_trials: list[Trial],
    baseline: Result,
    contender: Result,
    is_two_sided: bool = False,
) -> Check:
    """Compare two final qualities, unless the baseline is so near chance that a match would prove nothing.

    Only worse counts, unless it `is_two_sided`: where nothing else shows the work, a better quality means other work.
    """
    name = comparison.quality_metric
    margin = comparison.quality_margin
    expected = baseline.metrics.get(name)
    found = contender.metrics.get(name)
    if expected is None or found is None:
        return no_quality(comparison)

    if is_near_chance(comparison, expected.value, chance_in(baseline_trials), comparison.has_loss_as_quality):
        return near_chance(baseline_name, name, expected.value)

    worse_by = found.value - expected.value if comparison.has_loss_as_quality else expected.value - found.value
    gap = abs(worse_by) if is_two_sided else max(0.0, worse_by)
    origin = ", as the scripts report it" if "reported" in (expected.source, found.source) else ""
    covered = f"final {name}{origin}: {found.value:.4g} against {expected.value:.4g}"
    check = Check(status="same", by="quality", error=gap, tolerance=margin, covered=covered)
    if gap <= margin + 1e-12:
        return check
    hint = f"its {covered}, more than the margin of {margin:g} apart."
    return check.model_copy(update={"status": "different", "cause": "quality", "hint": hint})


def chance_in(trials: list[Trial]) -> float:
    """Return what guessing would score by their grader, or 0 without one."""
    return max((grade.chance for trial in trials for grade in trial.grades), default=0)


def is_near_chance(comparison: Comparison, quality: float, chance: float, is_loss: bool) -> bool:
    if is_loss:
        if not chance:  # Nobody knows what guessing would lose.
            return False
        progress, way_to_perfect = chance - quality, abs(chance)
    else:
        progress, way_to_perfect = quality - chance, 1 - chance
    if comparison.quality_floor:
        return progress < max(comparison.quality_floor, 2 * comparison.quality_margin)
    return progress < MIN_PROGRESS * way_to_perfect


def near_chance(baseline_name: str, figure: str, quality: float) -> Check:
    hint = f"{baseline_name}'s {figure} of {quality:.3g} is near chance, so matching it proves nothing."
    return Check(status="unchecked", cause="near-chance", hint=f"{hint} Train for longer, or on more data.")


def no_quality(comparison: Comparison) -> Check:
    name = comparison.quality_metric
    hint = (
        f"a check by quality needs both to finish and give their {name}. Raise --budget, or in a script "
        f"call `trial.report({name}=…)`."
    )
    if comparison.params.get("synthetic"):
        hint = "random data gives no quality to check by."
    return Check(status="unchecked", cause="no-quality", hint=hint)
