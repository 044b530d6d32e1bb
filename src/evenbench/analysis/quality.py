"""A row's figures of quality, each with the way that is better and the scale on which it is judged."""

from __future__ import annotations

from dataclasses import dataclass

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.metrics import SCORE_UNITS, Better, MetricSpec
from evenbench.records.plan import Comparison
from evenbench.records.trials import Trial


@dataclass(frozen=True)
class Quality:
    spec: MetricSpec
    #: The final figure of each finished trial.
    values: list[float]

    @property
    def is_score(self) -> bool:
        """True if it is judged in points. Anything else, such as a loss, is judged by its relative change."""
        return self.spec.unit in SCORE_UNITS

    @property
    def oriented(self) -> list[float]:
        """The values, with the sign that makes more better."""
        return [-value for value in self.values] if self.spec.better == "lower" else self.values


def directions_of(row: ResultRow) -> dict[str, Better]:
    """Return what its script declared with `trial.define_metric`."""
    return {name: better for trial in row.finished for name, better in trial.better.items()}


def qualities_of(ranking: Ranking, row: ResultRow, said_by_script: dict[str, Better]) -> dict[str, Quality]:
    """Return the workload's quality, and every other figure that is a quality with a direction, or was given one."""
    reports = [ranking.rules.reported_in(trial) for trial in row.full] if ranking.rules else []
    return qualities_in(ranking.comparison, row.finished, reports, said_by_script) if ranking.comparison else {}


def qualities_in(
    comparison: Comparison, finished: list[Trial], reports: list[dict[str, float]], said_by_script: dict[str, Better]
) -> dict[str, Quality]:
    """Find them in some trials' last grades, and in what those trials reported."""
    grades = [trial.grades[-1] for trial in finished if trial.grades]
    present = dict.fromkeys(name for figures in (*(grade.figures for grade in grades), *reports) for name in figures)
    known = [spec for spec in map(comparison.metric, present) if spec.is_quality]
    with_direction = [spec.name for spec in (*comparison.metrics, *known) if spec.better]
    names = [comparison.quality_metric, *with_direction, *said_by_script]

    qualities = {}
    for name in dict.fromkeys(names):
        spec = comparison.metric(name)
        values = [grade.figures[name] for grade in grades if name in grade.figures]
        if name == comparison.quality_metric and grades:
            values = [grade.quality for grade in grades]
            if not spec.better:  # Unless declared, a grader's quality runs from chance up to 1.
                spec = spec.model_copy(update={"better": "higher", "unit": "score"})
        elif not values:
            values = [figures[name] for figures in reports if name in figures]
            spec = spec.model_copy(update={"better": said_by_script.get(name, spec.better)})
        if values:
            qualities[name] = Quality(spec, values)
    return qualities
