"""The tables and sentences of a test of the machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from evenbench.analysis.rows import ResultRow
from evenbench.records.metrics import METRICS
from evenbench.records.results import RankBy
from evenbench.report.cells import Cell, Column, Grid
from evenbench.report.svg import Chart
from evenbench.report.view import Titled, View

SHOWN = ("tflops_per_device", "bus_bytes_per_s", "link_bytes_per_s", "slowest_link_bytes_per_s", "wall_s", "energy_j")
OUTCOMES = {"pass": "same", "fail": "failed", "unknown": "unknown", "skipped": "skipped"}


class DiagnosticView(View):
    def columns(self) -> list[Column]:
        return [Column.of(METRICS[name]) for name in SHOWN]

    def shows_verdicts(self) -> bool:
        return False

    def tables(self) -> Iterator[Titled]:
        """Count each test's outcomes, over all rounds and nodes."""
        counts: dict[str, Counter[str]] = {}
        for row in self.ranking.rows:
            for finding in row.findings:
                counts.setdefault(finding.test, Counter())[finding.outcome] += 1
        lines = []
        for test, count in counts.items():
            cells = [
                Cell(f"{count[word]:,}", count[word], kind if count[word] else "absent")
                for word, kind in OUTCOMES.items()
            ]
            lines.append([Cell(test), *cells])
        if lines:
            yield "Tests", Grid(["test", *OUTCOMES], lines)

    def origin(self, row: ResultRow) -> tuple[str, dict[str, str]] | None:
        tool = next((trial.diagnosis.tool for trial in row.trials if trial.diagnosis), None)
        if not tool:
            return None
        name, _, version = tool.partition(" ")
        return (row.contender and row.contender.command) or name, {name: version}

    def charts(self, rank_by: RankBy) -> list[Chart | None]:
        return []

    def lone_outcome(self) -> str | None:
        outcomes = Counter(finding.outcome for row in self.ranking.rows for finding in row.findings)
        if not outcomes:
            return None
        return f"{outcomes['pass']:,} of {outcomes.total() - outcomes['skipped']:,} tests passed."
