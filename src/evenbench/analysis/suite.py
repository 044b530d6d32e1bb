"""One figure for several workloads: the geometric mean of each contender's speed-ups in step time."""

from __future__ import annotations

import math
import statistics

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats import intervals
from evenbench.analysis.stats.pairs import Pair
from evenbench.records.metrics import quantity_of
from evenbench.records.results import Speedup, Suite


def suite_of(rankings: list[Ranking]) -> Suite | None:
    """Average over the workloads that every contender finished, or one could win by failing the hard ones."""
    counted = [ranking for ranking in rankings if _counts(ranking)]
    tables = {
        ranking.summary.id: {row.label: row for row in ranking.ranked if row.value("step_s")} for ranking in counted
    }
    names = list(dict.fromkeys(name for table in tables.values() for name in table))
    if len({ranking.results[0].workload for ranking in counted}) < 2 or len(names) < 2:
        return None
    common = [key for key, table in tables.items() if len(table) == len(names)]
    suite = Suite(comparisons=list(tables), common=common, contenders=names)
    if common:
        level = intervals.confidence(len(names), adaptive=False)
        for name in names:
            suite.speedups[name] = _mean([(tables[key][names[0]], tables[key][name]) for key in common], level)
    return suite


def _counts(ranking: Ranking) -> bool:
    rules = ranking.rules
    if not rules or not rules.counts_in_suite or not rules.comparison.use or ranking.has_nodes:
        return False
    return all(result.primary_metric != "samples_per_s" for result in ranking.results)


def _mean(pairs: list[tuple[ResultRow, ResultRow]], level: float) -> Speedup:
    """Return the mean speed-up. The workloads are fixed, so its interval holds only the noise of their rounds."""
    mean = statistics.fmean(math.log(_step_s(baseline) / _step_s(row)) for baseline, row in pairs)
    is_paired = all(baseline.site is row.site for baseline, row in pairs)
    log_ratios = [Pair.of(baseline.round_times, row.round_times).independent_logs for baseline, row in pairs]
    is_on_steps = all(quantity_of(row.result.primary_metric) == "step_s" for _, row in pairs)
    if not is_paired or not is_on_steps or min(map(len, log_ratios)) < 2:
        return Speedup(value=math.exp(mean), paired=is_paired)
    mean = statistics.fmean(map(statistics.fmean, log_ratios))
    variances = [statistics.variance(logs) / len(logs) for logs in log_ratios]
    spread = sum(variance**2 / (len(logs) - 1) for variance, logs in zip(variances, log_ratios, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1  # Welch and Satterthwaite's.
    half = intervals.t_quantile(freedom, level) * math.sqrt(sum(variances)) / len(pairs)
    return Speedup(value=math.exp(mean), low=math.exp(mean - half), high=math.exp(mean + half), confidence=level)


def _step_s(row: ResultRow) -> float:
    return row.step_s or 1
