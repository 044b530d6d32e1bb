"""How a job that saves, fails and restarts spent its time."""

from __future__ import annotations

from typing import Literal

from evenbench.records import Record

Phase = Literal["startup", "steps", "checkpoint", "redone", "detection", "restart", "restore"]
#: The phases that count against goodput.
LOSSES: tuple[Phase, ...] = ("detection", "restart", "restore", "redone", "checkpoint")


class Mark(Record):
    """A moment that the job reported, in seconds since its launch."""

    name: str
    at_s: float
    step: int = 0
    size_bytes: int = 0


class Span(Record):
    phase: Phase
    start_s: float
    end_s: float


class Save(Record):
    step: int
    #: How long training stood still, and how long it took until the checkpoint was whole, if it ever was.
    stall_s: float
    write_s: float | None = None
    size_bytes: int = 0


class Timeline(Record):
    spans: list[Span]
    steps: int
    #: The mean, without each start's first step.
    step_s: float
    saves: list[Save] = []
    #: The step from which each restart went on.
    restored: list[int] = []
    redone_steps: int = 0
    #: A hash of the last weights, and a sample of how far they moved.
    weights: str = ""
    moves: list[float] = []

    def seconds(self, *phases: Phase) -> float:
        return sum(span.end_s - span.start_s for span in self.spans if span.phase in phases)

    @property
    def goodput(self) -> float:
        return self.seconds("steps") / self.seconds("steps", *LOSSES)
