"""What was read from another program's log."""

from __future__ import annotations

from evenbench.records import Record


class Imported(Record):
    file: str
    sha256: str
    #: By the names of their metrics: as the log states them, and as worked out from it.
    reported: dict[str, float] = {}
    derived: dict[str, float] = {}
    #: The primary metric in seconds, over a few consecutive parts of the range.
    times: list[float] = []
    #: Steps and their times, thinned for a chart.
    curve: list[tuple[int, float]] = []
    #: How the figures were had.
    method: str = ""
    warnings: list[str] = []
