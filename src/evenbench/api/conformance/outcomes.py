"""What a check of a plug-in comes to."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from typing import Literal

from evenbench.errors import EvenbenchError
from evenbench.util.plugins import describe_error


@dataclass(frozen=True)
class Outcome:
    package: str
    subject: str
    check: str
    status: Literal["pass", "fail", "skip"]
    cause: str | None = None
    next_step: str | None = None


@dataclass(frozen=True)
class Subject:
    """The part of a package that is being checked."""

    package: str
    name: str

    def passed(self, check: str) -> Outcome:
        return Outcome(self.package, self.name, check, "pass")

    def failed(self, check: str, cause: str, next_step: str) -> Outcome:
        return Outcome(self.package, self.name, check, "fail", cause, next_step)

    def skipped(self, check: str, cause: str, next_step: str | None = None) -> Outcome:
        return Outcome(self.package, self.name, check, "skip", cause, next_step)


def cause_of(error: BaseException) -> str:
    """Describe an exception, with the line that raised it unless its message is meant for users."""
    if isinstance(error, EvenbenchError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{describe_error(error)} ({frame.filename}, line {frame.lineno})"
