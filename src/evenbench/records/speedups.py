"""One contender's speed over another's."""

from __future__ import annotations

from evenbench.records import Record


class Speedup(Record):
    value: float
    low: float | None = None
    high: float | None = None
    paired: bool = True
    #: The level of this one interval.
    confidence: float | None = None
