"""The check by final quality, for contenders whose steps can't be compared."""

from __future__ import annotations

from evenbench.records.checks import Check
from evenbench.records.plan import Comparison
from evenbench.records.results import Result
from evenbench.records.trials import Trial

#: A baseline must have closed this share of the gap from chance to perfect for equal quality to mean anything.
MIN_PROGRESS = 0.2


def check_quality(
    comparison: Comparison, baseline_name: str, baseline_trials: list[Trial], baseline: Result, contender: Result
) -> Check:
    """Compare two final qualities, unless the baseline is so near chance that a match would prove nothing."""
    name = comparison.quality_metric
    margin = comparison.quality_margin
    expected = baseline.metrics.get(name)
    found = contender.metrics.get(name)
    if expected is None or found is None:
        return Check(status="unchecked", cause="no-quality", hint=_how_to_get_a_quality(comparison))

    if _is_near_chance(comparison, expected.value, baseline_trials):
        hint = f"{baseline_name}'s {name} of {expected.value:.3g} is near chance, so matching it proves nothing."
        return Check(status="unchecked", cause="near-chance", hint=f"{hint} Train for longer, or on more data.")

    gap = abs(found.value - expected.value)
    origin = ", as the scripts report it" if "reported" in (expected.source, found.source) else ""
    covered = f"final {name}{origin}: {found.value:.4g} against {expected.value:.4g}"
    check = Check(status="same", by="quality", error=gap, tolerance=margin, covered=covered)
    if gap <= margin + 1e-12:
        return check
    hint = f"its {covered}, more than the margin of {margin:g} apart."
    return check.model_copy(update={"status": "different", "cause": "quality", "hint": hint})


def _is_near_chance(comparison: Comparison, quality: float, trials: list[Trial]) -> bool:
    chance = max((grade.chance for trial in trials for grade in trial.grades), default=0)
    if comparison.has_loss_as_quality:
        if not chance:  # Only a grader knows what guessing would lose.
            return False
        progress, way_to_perfect = chance - quality, chance
    else:
        progress, way_to_perfect = quality - chance, 1 - chance
    if comparison.quality_floor:
        return progress < max(comparison.quality_floor, 2 * comparison.quality_margin)
    return progress < MIN_PROGRESS * way_to_perfect


def _how_to_get_a_quality(comparison: Comparison) -> str:
    if comparison.params.get("synthetic"):
        return "random data gives no quality to check by."
    name = comparison.quality_metric
    return (
        f"a check by quality needs both to finish and give their {name}. Raise --budget, or in a script "
        f"call `trial.report({name}=…)`."
    )
