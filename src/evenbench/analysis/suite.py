"""One figure for several workloads: the geometric mean of each contender's speed-ups in step time."""

from __future__ import annotations

import math
import statistics

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.stats import intervals
from evenbench.records.results import Speedup, Suite


def suite_of(sections: list[ComparisonResult]) -> Suite | None:
    """Only workloads that every contender finished count, or one could win by failing the hard ones."""
    stepped = [one for one in sections if one.comparison and one.comparison.use and one.comparison.shape == "stepped"]
    stepped = [one for one in stepped if all(row.primary_metric != "samples_per_s" for row in one.rows)]
    stepped = [one for one in stepped if not one.has_nodes and one.comparison and one.comparison.division == "closed"]
    tables = {one.summary.id: {entry.label: entry for entry in one.ranked if entry.value("step_s")} for one in stepped}
    names = list(dict.fromkeys(name for table in tables.values() for name in table))
    if len({one.rows[0].workload for one in stepped}) < 2 or len(names) < 2:
        return None
    common = [key for key, table in tables.items() if len(table) == len(names)]
    suite = Suite(comparisons=list(tables), common=common, contenders=names)
    level = intervals.confidence(len(names), adaptive=False)
    for name in names if common else ():
        suite.speedups[name] = _mean([(tables[key][names[0]], tables[key][name]) for key in common], level)
    return suite


def _mean(pairs: list[tuple[ResultRow, ResultRow]], level: float) -> Speedup:
    """The workloads are fixed, so the interval holds only the noise of their rounds."""
    logs = [math.log((base.value("step_s") or 1) / (own.value("step_s") or 1)) for base, own in pairs]
    mean, is_paired = statistics.fmean(logs), all(base.site is own.site for base, own in pairs)
    if not is_paired or any(len(own.times) < 2 or own.row.primary_metric != "step_s" for _, own in pairs):
        return Speedup(value=math.exp(mean), paired=is_paired)
    rounds = [[math.log(a / b) for a, b in zip(base.times, own.times, strict=True)] for base, own in pairs]
    variances = [statistics.variance(one) / len(one) for one in rounds]
    spread = sum(variance**2 / (len(one) - 1) for variance, one in zip(variances, rounds, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1  # Welch and Satterthwaite's.
    half = intervals.t_quantile(freedom, level) * math.sqrt(sum(variances)) / len(pairs)
    return Speedup(value=math.exp(mean), low=math.exp(mean - half), high=math.exp(mean + half), confidence=level)
