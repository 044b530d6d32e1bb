"""A table as cells, which each format draws in its own way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from evenbench.analysis.rows import ResultRow
from evenbench.records.metrics import METRICS, MetricSpec
from evenbench.records.results import Result

MARKS = {"reported": "*", "projected": "†"}
LEGEND = {"*": "* as the script or the log reports it", "†": "† projected, not measured"}


@dataclass(frozen=True)
class Cell:
    text: str
    #: What a figure sorts by.
    number: float | None = None
    #: A word that chooses its colour.
    kind: str = ""
    #: A figure's interval.
    detail: str = ""


NOTHING = Cell("–", kind="absent")


@dataclass(frozen=True)
class Grid:
    titles: list[str]
    rows: list[list[Cell]]
    footnotes: list[str] = field(default_factory=list)

    @property
    def legend(self) -> list[str]:
        marks = {cell.text[-1:] for row in self.rows for cell in row if cell.number is not None}
        return [text for mark, text in LEGEND.items() if mark in marks] + self.footnotes

    def renamed(self, names: dict[str, str]) -> Grid:
        rows = [[Cell(names[cell.text]) if cell.text in names else cell for cell in row] for row in self.rows]
        return replace(self, rows=rows)

    def without_empty_columns(self) -> Grid:
        kept = [index for index in range(len(self.titles)) if any(row[index] is not NOTHING for row in self.rows)]
        rows = [[row[index] for index in kept] for row in self.rows]
        return replace(self, titles=[self.titles[index] for index in kept], rows=rows)

    @cached_property
    def numeric(self) -> set[int]:
        """The columns that hold figures."""
        return {index for row in self.rows for index, cell in enumerate(row) if cell.number is not None}


@dataclass(frozen=True)
class Column:
    spec: MetricSpec
    #: Left out where there is too little room, the last first.
    optional: bool = False

    @classmethod
    def of(cls, spec: MetricSpec) -> Column:
        return cls(spec, optional=spec.shown == "if room")

    def cell(self, result: Result) -> Cell:
        spec = self.spec
        metric = result.metrics.get(spec.name)
        if metric is None:
            has_missed = result.reached_target is False
            return Cell(spec.if_missed, kind="warning") if spec.if_missed and has_missed else NOTHING
        bounds = ""
        if metric.low is not None and metric.high is not None:
            high = self.show(metric.high)
            unit = high.partition(" ")[2]
            bounds = f"{self.show(metric.low).removesuffix(' ' + unit)}–{high}"
        return Cell(self.show(metric.value) + MARKS.get(metric.source, ""), metric.value, detail=bounds)

    def show(self, value: float) -> str:
        return self.spec.show(value)


class ColumnWithUnit(Column):
    """For a column whose heading does not name the metric."""

    def show(self, value: float) -> str:
        return self.spec.show_with_unit(value)


def columns(*names: str, optional: Iterable[str] = ()) -> list[Column]:
    """Return the columns of metrics from the table."""
    return [Column(METRICS[name], name in optional) for name in names]


def filled(candidates: Iterable[Column], rows: Sequence[ResultRow]) -> list[Column]:
    """Keep the columns that some row has a figure for."""
    return [column for column in candidates if any(column.cell(row.result) is not NOTHING for row in rows)]


def metric_grid(corner: str, shown: Sequence[Column], rows: Sequence[ResultRow]) -> Grid:
    """Make a table with a line for each contender, and a column for each metric."""
    cells = [[Cell(row.label), *(column.cell(row.result) for column in shown)] for row in rows]
    return Grid([corner, *(column.spec.title for column in shown)], cells)


def figure(value: float | None, show: Callable[[float], str]) -> Cell:
    return NOTHING if value is None else Cell(show(value), value)


def cell_or_status(column: Column, row: ResultRow) -> Cell:
    """Return a ranked row's figure, or the word for why it is not ranked."""
    if row.is_ranked:
        return column.cell(row.result)
    word = "different" if row.result.status == "ok" else row.result.status
    return Cell(word, kind=word)
