"""Two kinds of chart as SVG: one row per contender, and lines on two axes.

They are drawn here because a page's own style sheet must colour them, for dark and for print, and because a report
may hold hundreds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape

from evenbench.report.text import printable
from evenbench.util.units import format_seconds, format_usd

WIDTH = 440
#: The heights of a contender's row and of a line of the legend.
ROW = 28
LINE = 18
#: About the width of one letter.
LETTER = 6.6
COLOURS = 7
MOST_SERIES = 10
#: A shape to go with each colour, for print and for colour-blind readers.
MARKERS = ("m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-4-4h8v8h-8z", "m0-5 5 9h-10z", "m0-5 5 5-5 5-5-5z", "m0 5 5-9h-10z")
Point = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    #: For its file.
    name: str
    title: str
    caption: str
    svg: str


@dataclass
class Axis:
    title: str
    values: Sequence[float]
    show: Callable[[float], str] = "{:g}".format
    log: bool = False
    from_zero: bool = True
    ticks: list[float] = field(init=False)

    def __post_init__(self) -> None:
        low, high = min(self.values), max(self.values)
        self.log = self.log and low > 0
        if self.log:
            self._place_log_ticks(low, high)
        else:
            self._place_linear_ticks(min(low, 0) if self.from_zero else low, high)

    def _place_log_ticks(self, low: float, high: float) -> None:
        self._low, self._high = math.log(low) - 0.05, math.log(high) + 0.05
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for multiples in ((1, 1.25, 1.5, 2, 3, 4, 5, 6.5, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            ticks = [multiple * 10.0**decade for decade in decades for multiple in multiples]
            self.ticks = [tick for tick in ticks if self._low <= math.log(tick) <= self._high]
            if len(self.ticks) <= 6:
                break
        self.ticks = self.ticks[:: 1 + len(self.ticks) // 7]

    def _place_linear_ticks(self, low: float, high: float) -> None:
        rough = (high - low or abs(high) or 1) / 4
        size = 10 ** math.floor(math.log10(rough))
        step = next(multiple * size for multiple in (1, 2, 5, 10) if multiple * size >= rough)
        first = math.floor(low / step)
        self.ticks = [step * number for number in range(first, max(first + 1, math.ceil(high / step)) + 1)]
        self._low, self._high = self.ticks[0], self.ticks[-1]

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        place = math.log(max(value, 1e-300)) if self.log else value
        return min(1.0, max(0.0, (place - self._low) / (self._high - self._low)))


@dataclass(frozen=True)
class Series:
    label: str
    style: int
    points: Sequence[Point]


class Canvas:
    """An SVG drawing with a horizontal axis."""

    def __init__(self, x: Axis, left: float, top: float, height: float) -> None:
        self.axis = x
        self.left, self.right = left, WIDTH - 26
        self.top, self.bottom = top, top + height
        self.parts: list[str] = []
        for tick in x.ticks:
            self.line("grid", (self.x(tick), top), (self.x(tick), self.bottom))
            self.text(self.x(tick), self.bottom + 15, x.show(tick), "tick")
        self.text((left + self.right) / 2, self.bottom + 33, x.title, "tick")
        self.height = self.bottom + 42

    def x(self, value: float) -> float:
        return self.left + self.axis.share(value) * (self.right - self.left)

    def line(self, classes: str, *points: Point) -> None:
        self.parts.append(f'<path class="{classes}" d="M{" ".join(f"{x:.1f} {y:.1f}" for x, y in points)}"/>')

    def box(self, classes: str, left: float, right: float, middle: float, height: float) -> None:
        place = f'x="{left:.1f}" y="{middle - height / 2:.1f}" width="{max(0, right - left):.1f}" height="{height}"'
        self.parts.append(f'<rect class="{classes}" {place}/>')

    def marker(self, style: int, x: float, y: float) -> None:
        self.parts.append(f'<path class="mark {colour(style)}" d="M{x:.1f} {y:.1f}{MARKERS[style % len(MARKERS)]}"/>')

    def text(self, x: float, y: float, text: str, classes: str, room: float = WIDTH) -> None:
        text = printable(text).replace("\n", " ")
        most = int(room / LETTER)
        # Its middle goes, since commands often differ only at their ends.
        short = text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
        tooltip = f"<title>{escape(text[:300])}</title>" if short != text else ""
        self.parts.append(f'<text class="{classes}" x="{x:.1f}" y="{y:.1f}">{escape(short)}{tooltip}</text>')

    def legend(self, labels: Sequence[tuple[str, int]], phases: bool = False) -> None:
        x = 8.0
        for label, style in labels:
            width = min(WIDTH - 30, LETTER * len(label))
            if x > 8 and x + width + 14 > WIDTH:
                x = 8.0
                self.height += LINE
            if phases:
                self.box(f"phase p{style}", x - 1, x + 10, self.height + 8, 11)
            else:
                self.marker(style, x + 4, self.height + 8)
            self.text(x + 14, self.height + 12, label, "start", WIDTH - 30)
            x += width + 28
        self.height += LINE + 2

    def svg(self, title: str) -> str:
        head = f'viewBox="0 0 {WIDTH} {self.height:.0f}" role="img" aria-label="{escape(printable(title))}"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" {head}>{"".join(self.parts)}</svg>'


class Rows(Canvas):
    """A chart with one labelled row per contender."""

    def __init__(self, x: Axis, labels: Sequence[str]) -> None:
        left = min(170.0, LETTER * max(map(len, labels))) + 20
        super().__init__(x, left, 6, ROW * len(labels))
        for index, label in enumerate(labels):
            self.text(left - 12, self.y(index) + 4, label, "end", 170)

    def y(self, index: int) -> float:
        return self.top + ROW * (index + 0.5)


class Plane(Canvas):
    """A chart of points or lines on two axes."""

    def __init__(self, x: Axis, y: Axis) -> None:
        super().__init__(x, LETTER * max(len(y.show(tick)) for tick in y.ticks) + 14, 26, 190)
        self.upright = y
        self.text(4, 13, y.title, "tick start")
        for tick in y.ticks:
            self.line("grid", (self.left, self.y(tick)), (self.right, self.y(tick)))
            self.text(self.left - 7, self.y(tick) + 4, y.show(tick), "tick end")

    def y(self, value: float) -> float:
        return self.bottom - self.upright.share(value) * (self.bottom - self.top)

    def guide(self, value: float, label: str) -> None:
        self.line("guide dashed", (self.left, self.y(value)), (self.right, self.y(value)))
        self.text(self.right, self.y(value) - 5, label, "tick end")

    def scatter(self, all_series: Sequence[Series]) -> None:
        for series in all_series:
            for x, y in series.points:
                self.marker(series.style, self.x(x), self.y(y))
        self.legend([(series.label, series.style) for series in all_series])

    def draw(self, all_series: Sequence[Series]) -> None:
        for series in all_series:
            points = [(self.x(x), self.y(y)) for x, y in series.points]
            self.line(f"line {colour(series.style)}", *points)
            for point in points[:: -max(1, len(points) // 6)]:
                self.marker(series.style, *point)
        self.legend([(series.label, series.style) for series in all_series])


def colour(style: int) -> str:
    return f"c{style % COLOURS}"


def bare(show: Callable[[float], str]) -> Callable[[float], str]:
    """Wrap a formatter so that it drops trailing zeros, which say nothing on a round tick."""

    def shorter(value: float) -> str:
        number, space, unit = show(value).partition(" ")
        if "." in number:
            number = number.rstrip("0").rstrip(".")
        return number + space + unit if value else "0"

    return shorter


seconds = bare(format_seconds)
dollars = bare(format_usd)
