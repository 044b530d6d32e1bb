"""What a trial notes of each step."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from evenbench.records import Record

Count = Annotated[int, Field(ge=0, lt=2**63)]


class JournalRow(Record):
    step: Count
    samples: Count | None = None
    tokens: float | None = None
    loss: float | None = None
    #: For each array of its batches: the sum of the values, and of their squares.
    sums: list[tuple[float, float]] | None = None
    #: Equal for equal states of the framework's random numbers.
    dice: int | None = None
    #: The same for the global ones of Python and NumPy.
    python_dice: int | None = None
    #: True if a loss scaler left the update out.
    skipped: bool = False
    #: Those that changed at this step.
    settings: dict[str, Any] = Field(default_factory=dict)
