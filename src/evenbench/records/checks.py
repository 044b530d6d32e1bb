"""The evidence of the same-work check."""

from __future__ import annotations

from typing import Literal

from evenbench.records import Record

Status = Literal["same", "different", "unchecked"]
Agreement = Literal["exact", "rounding", "precision"]


class TensorFigure(Record):
    """One tensor's update at one step, against the baseline's."""

    name: str
    #: The contender's name for it.
    paired_with: str
    step: int
    size: int
    #: Only trained tensors decide.
    role: Literal["trained", "buffer", "noise"]
    error: float
    #: How far it moved along the baseline's update, where 1 is as far.
    scale: float
    baseline_norm: float
    norm: float


class Check(Record):
    status: Status
    by: Literal["updates", "outputs", "quality"] | None = None
    error: float | None = None
    hint: str | None = None
    #: A fixed word for the hint, for programs.
    cause: str | None = None
    #: What was compared.
    covered: str | None = None
    tolerance: float | None = None
    #: The first step at which the work is known to differ.
    step: int | None = None
    #: How close work that is the same came: to the bit, to rounding, or as close as a lower precision can.
    agreement: Agreement | None = None


class Distance(Record):
    """How far the updates since the last sample lie from the baseline's, in the tensor nearest to its limit."""

    step: int
    error: float
    limit: float


class UpdateCheck(Check):
    tensors: list[TensorFigure] = []
    #: Of the run as it was timed, and of the untimed one with randomness off.
    distances: list[Distance] = []
    spot_distances: list[Distance] = []

    def summary(self) -> Check:
        return Check(**self.model_dump(include=set(Check.model_fields)))


class CheckRound(Record):
    """Every contender of one comparison, checked against one of them."""

    comparison: str
    reference: str | None
    checks: dict[str, UpdateCheck]
