"""A table as cells, which each format draws in its own way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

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
        return replace(
            self, rows=[[Cell(names[one.text]) if one.text in names else one for one in row] for row in self.rows]
        )

    @cached_property
    def numeric(self) -> set[int]:
        """The columns that hold figures."""
        return {index for row in self.rows for index, cell in enumerate(row) if cell.number is not None}


@dataclass(frozen=True)
class Column:
    metric: str
    title: str
    show: Callable[[float], str]
    #: Left out where there is too little room, the last first.
    optional: bool = False

    def cell(self, row: Result) -> Cell:
        if (metric := row.metrics.get(self.metric)) is None:
            never = (
                self.metric.endswith(("to_quality_s", "to_quality_usd", "capacity_requests_per_s"))
                and row.reached_target is False
            )
            return Cell("none" if "capacity" in self.metric else "never", kind="warning") if never else NOTHING
        bounds = ""
        if metric.low is not None and metric.high is not None:
            low, high = self.show(metric.low), self.show(metric.high)
            bounds = f"{low.removesuffix(' ' + high.partition(' ')[2])}–{high}"
        return Cell(self.show(metric.value) + MARKS.get(metric.source, ""), metric.value, detail=bounds)


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 <= share <= 1 else f"{share:.4g}"


NOTHING = Cell("–", kind="absent")


def figure(value: float | None, show: Callable[[float], str]) -> Cell:
    return NOTHING if value is None else Cell(show(value), value)
