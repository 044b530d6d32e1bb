"""The table of several workloads together."""

from __future__ import annotations

from evenbench.analysis.runs import Analysis
from evenbench.report.cells import NOTHING, Cell, Column, Grid
from evenbench.report.sentences import format_speedup
from evenbench.util.units import count_of, format_seconds

STEP = Column("step_s", "", format_seconds)


def table(findings: Analysis) -> Grid | None:
    if not (suite := findings.suite):
        return None
    rows = []
    for section in (section for section in findings.sections if section.summary.id in suite.comparisons):
        cells = {
            entry.label: STEP.cell(entry.row)
            if entry.is_ranked
            else Cell(word := "different" if entry.row.status == "ok" else entry.row.status, kind=word)
            for entry in section.entries
        }
        rows.append([Cell(section.summary.title), *(cells.get(name, NOTHING) for name in suite.contenders)])
    if not suite.common:
        return Grid(["step time", *suite.contenders], rows, ["No workload was finished by all, so there is no mean."])
    first, *others = (suite.speedups[name] for name in suite.contenders)
    rows.append([Cell("mean speed-up"), Cell("1×", first.value), *(Cell(format_speedup(s), s.value) for s in others)])
    note = f"The geometric mean against {suite.contenders[0]}, over the {count_of(len(suite.common), 'workload')}"
    note += (
        " that all finished with the same work"
        if all(
            entry.row.check.status == "same"
            for one in findings.sections
            if one.summary.id in suite.common
            for entry in one.ranked
        )
        else " that all finished, not all checked"
    )
    return Grid(["step time", *suite.contenders], rows, [note + "." + " It has no interval." * (others[0].low is None)])
