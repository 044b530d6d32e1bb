"""How much worse than the baseline's a figure of quality may be: by its scatter over seeds, or by `quality_margin`."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

from evenbench.records.metrics import SCORE_UNITS, MetricSpec

#: The baseline's own trial is one of them.
MIN_SEEDS = 3
MAX_SEEDS = 10
#: The chance, at one count of seeds, that one more seed of the baseline is called worse by any of its figures.
FALSE_ALARMS = 0.0005
#: The same where the budget ended the seeds early. At the usual level, three seeds would let almost anything pass.
FALSE_ALARMS_IF_CUT_SHORT = 0.02
#: A figure within this many standard deviations would pass with more seeds too, so none are run for it.
USUAL_DEVIATIONS = 2.5
#: A smaller scatter, as a share of the figure's scale, comes from rounding and not from the seeds.
LEAST_SCATTER = 1e-5
#: Keeps a perfect score from allowing any loss.
LEAST_ERRORS = 0.01
#: A loss that fell almost to zero is judged against this share of its first value, since its last digits are noise.
LEAST_SHARE_OF_FIRST_LOSS = 0.1

#: Where a margin comes from. The last three say why `quality_margin` stands in for the scatter.
Basis = Literal["seeds", "given", "not-needed", "no-scatter", "unattached", "no-seeds"]


@dataclass(frozen=True)
class Figure:
    """One final figure with a direction, of the baseline and of a contender."""

    spec: MetricSpec
    expected: float
    found: float
    #: The baseline's, one for each seed.
    over_seeds: list[float] = field(default_factory=list)
    #: What the baseline would have without training, if that is known.
    untrained: float | None = None
    is_reported: bool = False

    @property
    def is_score(self) -> bool:
        return self.spec.unit in SCORE_UNITS

    @property
    def sign(self) -> int:
        """1 if a greater value is worse."""
        return 1 if self.spec.better == "lower" else -1

    @property
    def worse_by(self) -> float:
        return self.sign * (self.found - self.expected)

    @property
    def scale(self) -> float:
        """What `quality_margin` is a share of: a perfect score, which may be in percent, or the loss itself."""
        if self.is_score:
            return 100.0 if self.expected > 1 else 1.0
        return max(abs(self.expected), LEAST_SHARE_OF_FIRST_LOSS * abs(self.untrained or 0))


@dataclass(frozen=True)
class Margin:
    figure: Figure
    #: How much worse than the baseline's own it may be, in the figure's units.
    width: float
    basis: Basis
    #: True if another seed could change the outcome.
    wants_seeds: bool = False

    @property
    def is_exceeded(self) -> bool:
        return self.figure.worse_by > self.width + 1e-12 * self.figure.scale

    @property
    def used_share(self) -> float:
        return self.figure.worse_by / max(self.width, 1e-300)


def fixed_width(figure: Figure, figures: list[Figure], share: float) -> float:
    """Put a `quality_margin` on a figure's own scale.

    One point off an accuracy of 90% is a tenth more errors. A loss beside it may then grow by a tenth too, or the loss
    would always decide and the margin would not mean points.
    """
    scores = [other for other in figures if other.is_score and other.spec.better == "higher"]
    if figure.spec.better == "lower" and not figure.is_score and scores:
        errors = max(1 - score.expected / score.scale for score in scores)
        share /= min(1.0, max(errors, LEAST_ERRORS))
    return share * figure.scale


def measured_margin(figure: Figure, figures: list[Figure], fallback: float, negligible: float) -> Margin:
    """Take the margin from the baseline's seeds. A gap up to `negligible` passes without them.

    `fallback` is the margin where they show nothing. Both are shares, as `quality_margin` is.
    """
    least = fixed_width(figure, figures, negligible)
    fixed = fixed_width(figure, figures, fallback)
    seeds = len(figure.over_seeds)
    if seeds < MIN_SEEDS:
        unmeasured = Margin(figure, least, "not-needed")
        return Margin(figure, fixed, "no-seeds", wants_seeds=True) if unmeasured.is_exceeded else unmeasured
    if statistics.stdev(figure.over_seeds) <= LEAST_SCATTER * figure.scale:
        return Margin(figure, fixed, "no-scatter")

    usual = Margin(figure, max(_width_at(figure, USUAL_DEVIATIONS), least), "seeds")
    if not usual.is_exceeded:
        return usual
    width = _width_at(figure, _t_quantile(seeds, FALSE_ALARMS / len(figures)))
    is_open = figure.worse_by <= width and seeds < MAX_SEEDS
    if is_open:
        width = _width_at(figure, _t_quantile(seeds, FALSE_ALARMS_IF_CUT_SHORT / len(figures)))
    return Margin(figure, max(width, least), "seeds", is_open)


def _width_at(figure: Figure, deviations: float) -> float:
    """Return how far beyond the baseline's own figure a prediction bound for one more seed lies."""
    # Losses scatter by factors, with a long tail towards the worse.
    in_logs = not figure.is_score and figure.spec.better == "lower" and min(figure.over_seeds) > 0
    values = [math.log(value) for value in figure.over_seeds] if in_logs else figure.over_seeds
    reach = deviations * statistics.stdev(values) * math.sqrt(1 + 1 / len(values))
    bound = statistics.fmean(values) + figure.sign * reach
    return figure.sign * ((math.exp(min(bound, 300)) if in_logs else bound) - figure.expected)


def _t_quantile(seeds: int, chance: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and most runs never come here.

    return float(stdtrit(seeds - 1, 1 - chance))
