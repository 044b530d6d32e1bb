"""The metrics that jobs of any shape may have: wall time, meters' readings, quality and a script's own figures."""

from __future__ import annotations

from collections.abc import Iterable

from evenbench.analysis.stats.intervals import summarise
from evenbench.records.metrics import METRICS, metered
from evenbench.records.plan import Comparison
from evenbench.records.results import Metric, Source
from evenbench.records.trials import Trial

#: A script's figure of such a name gets a prefix, even in a row for which the harness has none.
RESERVED = {"wall_s", "train_s", "startup_s", "first_step_s", "compile_s", "step_s", "mean_step_s"}
RESERVED |= {"samples_per_s", "time_to_quality_s"}
RESERVED |= {spec.name for spec in METRICS.values() if spec.metered or spec.unit == "USD"}


class Metrics:
    """Collect one contender's metrics, each summarised over its trials."""

    def __init__(self, comparison: Comparison, full: list[Trial]) -> None:
        self.comparison = comparison
        self.full = full
        #: The full trials that were not cut short.
        self.finished = [trial for trial in full if trial.wall_s is not None]
        self.by_name: dict[str, Metric] = {}

    def add(
        self, name: str, values: Iterable[float | None], source: Source = "measured", positive: bool = True
    ) -> None:
        """Add a metric, unless no trial has it. Times and sizes are `positive`, and take the geometric mean."""
        known = [value for value in values if value is not None]
        if not known:
            return
        metric = self.by_name[name] = summarise(known, source, positive)
        is_fraction = self.comparison.metric(name).unit == "fraction" and 0 <= metric.value <= 1
        if is_fraction and metric.low is not None and metric.high is not None:
            metric.low = max(metric.low, 0.0)
            metric.high = min(metric.high, 1.0)

    def add_wall_time(self) -> None:
        self.add("wall_s", (trial.wall_s for trial in self.finished))

    def add_readings(self) -> None:
        for name in metered("total"):
            self.add(name, (trial.usage.reading(name) for trial in self.finished))
        trials = self.finished or self.full
        for name in metered("peak"):
            self.add(name, (trial.usage.reading(name) for trial in trials))
        for name in metered("mean"):
            self.add(name, (trial.usage.reading(name) for trial in trials), positive=False)

    def add_grades(self) -> None:
        grades = [trial.grades[-1] for trial in self.finished if trial.grades]
        self.add(self.comparison.quality_metric, (grade.quality for grade in grades), positive=False)
        for name in dict.fromkeys(name for grade in grades for name in grade.figures):
            self.add(name, (grade.figures.get(name) for grade in grades), positive=False)

    def add_time_to_target(self, times: list[float | None], source: Source) -> None:
        if None not in times:  # A mean over only the lucky rounds would flatter.
            self.add("time_to_quality_s", times, source)

    def add_reported(self) -> None:
        """Add the script's own figures. Call it last, so that they replace none of the harness's."""
        taken = RESERVED | set(self.by_name)
        for name in dict.fromkeys(name for trial in self.finished for name in trial.reported):
            values = (trial.reported.get(name) for trial in self.finished)
            self.add(f"reported_{name}" if name in taken else name, values, "reported", positive=False)


def whole_run_metrics(comparison: Comparison, full: list[Trial]) -> dict[str, Metric]:
    """Return all that is known of a job with no more to it than running to its end."""
    metrics = Metrics(comparison, full)
    metrics.add_wall_time()
    metrics.add_readings()
    metrics.add_grades()
    metrics.add_reported()
    return metrics.by_name
