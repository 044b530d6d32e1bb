"""The evidence of the same-work check."""

from __future__ import annotations

from typing import Literal

from evenbench.records import Record

Status = Literal["same", "different", "unchecked"]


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


class UpdateCheck(Check):
    tensors: list[TensorFigure] = []


class CheckRound(Record):
    """Every contender of one comparison, checked against one of them."""

    comparison: str
    reference: str | None
    checks: dict[str, UpdateCheck]
