"""Where a step's time goes, and why one contender's differs from another's."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from evenbench.records import Record

Phase = Literal["data", "forward", "backward", "optimizer", "evaluation", "other"]


class Tally(Record):
    """The time and the calls of one thing, in a mean step."""

    seconds: float = 0.0
    calls: float | None = None
    #: The user's own line, as `FILE:NUMBER in FUNCTION`.
    line: str | None = None


class LineTally(Record):
    line: str
    function: str
    #: Of its text, by which it is found again in another version.
    digest: str
    seconds: float


class Breakdown(Record):
    """What an untimed trial saw of one contender's steps."""

    framework: str | None = None
    #: True if the time between its loops is in it.
    covers_whole_job: bool = False
    phases: dict[Phase, float] = {}
    operators: dict[str, Tally] = Field(default={}, max_length=1000)
    events: dict[str, Tally] = Field(default={}, max_length=20)
    lines: list[LineTally] = Field(default=[], max_length=1000)


class Extra(Record):
    """What one thing takes in a step beyond the baseline's. It is negative where it takes less."""

    name: str
    extra_s: float
    extra_calls: float | None = None
    line: str | None = None


class Why(Record):
    """The cause of a difference. Each list starts with what adds most to it."""

    #: The difference that was timed.
    extra_s: float
    #: The part of it that the phases don't add up to.
    unexplained_s: float
    phases: list[Extra] = []
    operators: list[Extra] = []
    #: Recompiles, graph breaks, copies and syncs.
    events: list[Extra] = []
    lines: list[Extra] = []
    #: False between frameworks, whose operators have other names.
    has_shared_operators: bool = False
