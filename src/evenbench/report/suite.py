"""The table of several workloads together."""

from __future__ import annotations

from evenbench.analysis.runs import Analysis
from evenbench.records.metrics import METRICS
from evenbench.records.results import Suite
from evenbench.report.cells import NOTHING, Cell, Column, Grid, cell_or_status
from evenbench.report.sentences import format_speedup
from evenbench.util.units import count_of

STEP = Column(METRICS["step_s"])


def table(analysis: Analysis) -> Grid | None:
    if not (suite := analysis.suite):
        return None
    titles = [STEP.spec.phrase, *suite.contenders]
    lines = []
    for ranking in analysis.rankings:
        if ranking.summary.id in suite.comparisons:
            cells = {row.label: cell_or_status(STEP, row) for row in ranking.rows}
            lines.append([Cell(ranking.summary.title), *(cells.get(name, NOTHING) for name in suite.contenders)])
    if not suite.common:
        return Grid(titles, lines, ["No workload was finished by all, so there is no mean."])
    first, *others = [suite.speedups[name] for name in suite.contenders]
    means = [Cell(format_speedup(speedup), speedup.value) for speedup in others]
    lines.append([Cell("mean speed-up"), Cell("1×", first.value), *means])
    note = _what_the_mean_covers(analysis, suite)
    if others[0].low is None:
        note += " It has no interval."
    return Grid(titles, lines, [note])


def _what_the_mean_covers(analysis: Analysis, suite: Suite) -> str:
    rows = [row for ranking in analysis.rankings if ranking.summary.id in suite.common for row in ranking.ranked]
    checks = " with the same work" if all(row.result.check.status == "same" for row in rows) else ", not all checked"
    workloads = count_of(len(suite.common), "workload")
    return f"The geometric mean against {suite.contenders[0]}, over the {workloads} that all finished{checks}."
