"""The check of a training by all its final figures. Only worse counts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from evenbench.check.quality import is_near_chance, near_chance, no_quality
from evenbench.check.quality_margins import Basis, Figure, Margin, fixed_width, measured_margin
from evenbench.records.checks import Check
from evenbench.records.plan import Comparison

#: Where the steps did not match, a gap up to this share of `quality_margin` is not worth a trial.
NEGLIGIBLE_SHARE = 0.1
MOST_NAMED = 3
#: Why `quality_margin` stands in for the scatter.
NOT_MEASURED: dict[Basis, str] = {
    "no-scatter": "other seeds left {baseline}'s figure as it was",
    "unattached": "{baseline}'s seeds can't be varied without attaching",
    "no-seeds": "{baseline}'s scatter over seeds was not measured, for want of budget or of trials that finished",
}


@dataclass(frozen=True)
class FinalQuality:
    """A contender's final figures against the baseline's."""

    comparison: Comparison
    baseline_name: str
    #: Those that both have.
    figures: list[Figure]
    can_vary_seeds: bool
    #: What the check by updates or outputs found. None if the quality alone decides.
    by_steps: Check | None = None

    def check(self) -> Check:
        """Return the check by steps, unless the quality is worse or has to decide."""
        by_steps = self.by_steps
        if by_steps and by_steps.status == "different":
            return self._with_worse_figures(by_steps)
        if worse := [margin for margin in self.margins if margin.is_exceeded]:
            return self._different(worse)
        # Equal quality does not make up for other weights or batches, which the user can mend.
        if by_steps and (by_steps.cause != "no-limit" or not self.figures):
            return by_steps
        if not self.figures:
            return no_quality(self.comparison)
        if untrained := self._near_chance:
            return near_chance(self.baseline_name, untrained.spec.name, untrained.expected)
        closest = self.margins[0]
        covered = self._compared([closest.figure])
        if len(self.figures) > 1:
            covered += f" (the closest of {len(self.figures)} figures)"
        return self._outcome(closest, f"{covered}; {self._margin_in_words(closest)}")

    @property
    def wants_seeds(self) -> bool:
        """True if another seed of the baseline could change the outcome."""
        is_settled = any(margin.is_exceeded and not margin.wants_seeds for margin in self.margins)
        return not is_settled and any(margin.wants_seeds for margin in self.margins)

    @cached_property
    def margins(self) -> list[Margin]:
        """One for each figure that counts, the nearest to failing first."""
        untrained = self._near_chance
        # Around chance, the workload's own figure is noise in either direction.
        if untrained and untrained.spec.name == self.comparison.quality_metric:
            return []
        if self.by_steps and self.by_steps.status == "different":
            return []
        return sorted(map(self._margin, self.figures), key=lambda margin: -margin.used_share)

    def _margin(self, figure: Figure) -> Margin:
        share = self.comparison.quality_margin
        if self.comparison.has_given_margin:
            return Margin(figure, fixed_width(figure, self.figures, share), "given")
        if not self.can_vary_seeds:
            return Margin(figure, fixed_width(figure, self.figures, share), "unattached")
        steps_matched = self.by_steps is not None and self.by_steps.status == "same"
        return measured_margin(figure, self.figures, share, share if steps_matched else NEGLIGIBLE_SHARE * share)

    @cached_property
    def _near_chance(self) -> Figure | None:
        """The figure that shows that the baseline has hardly learnt. The workload's own, or else any, can clear it."""
        named = [figure for figure in self.figures if figure.spec.name == self.comparison.quality_metric]
        telling = named or [figure for figure in self.figures if figure.is_score or figure.untrained]
        return telling[0] if telling and all(map(self._has_hardly_learnt, telling)) else None

    def _has_hardly_learnt(self, figure: Figure) -> bool:
        quality = figure.expected / figure.scale if figure.is_score else figure.expected
        return is_near_chance(self.comparison, quality, figure.untrained or 0, figure.spec.better == "lower")

    def _different(self, worse: list[Margin]) -> Check:
        # A figure that more seeds could still clear is the weaker evidence.
        worse = sorted(worse, key=lambda margin: margin.wants_seeds)
        covered = self._compared([margin.figure for margin in worse])
        hint = f"it ends worse: {covered}; {self._margin_in_words(worse[0])}."
        if worse[0].basis in NOT_MEASURED:
            hint += " If a larger gap is normal here, set `quality_margin`."
        if self.by_steps and self.by_steps.status == "same":
            hint += f" Its {self.by_steps.by} matched as far as they were checked, so compare the evaluation too."
        failed = {"status": "different", "cause": "quality", "hint": hint}
        return self._outcome(worse[0], covered).model_copy(update=failed)

    def _outcome(self, margin: Margin, covered: str) -> Check:
        gap = max(0.0, margin.figure.worse_by)
        return Check(status="same", by="quality", error=gap, tolerance=margin.width, covered=covered)

    def _with_worse_figures(self, check: Check) -> Check:
        """Add what the difference costs. It is different anyway, so no seeds are run."""
        share = self.comparison.quality_margin
        worse = [figure for figure in self.figures if figure.worse_by > fixed_width(figure, self.figures, share)]
        if not worse:
            return check
        return check.model_copy(update={"hint": f"{check.hint} It also ends worse: {self._compared(worse)}."})

    def _compared(self, figures: list[Figure]) -> str:
        named = figures[:MOST_NAMED]
        pairs = [
            f"{each.spec.name} {each.spec.show(each.found)} against {each.spec.show(each.expected)}" for each in named
        ]
        origin = ", as the scripts report it" if all(figure.is_reported for figure in named) else ""
        return f"final {', '.join(pairs)}{origin}"

    def _margin_in_words(self, margin: Margin) -> str:
        figure = margin.figure
        width = f"{100 * margin.width / figure.scale:.3g} points" if figure.is_score else f"{margin.width:.3g}"
        allowed = f"{figure.spec.name} may be worse by {width}"
        share = f"quality_margin of {self.comparison.quality_margin:g}"
        if margin.basis == "not-needed":
            return "no gap was wide enough to need a margin"
        if margin.basis == "given":
            return f"{allowed}, from the study's {share}"
        if margin.basis == "seeds":
            cut_short = ", which more --budget would add to" if margin.wants_seeds else ""
            return f"{allowed}, from {self.baseline_name}'s scatter over {len(figure.over_seeds)} seeds{cut_short}"
        return f"{allowed}, from the {share}, since {NOT_MEASURED[margin.basis].format(baseline=self.baseline_name)}"
