"""What a tune stores as it goes, and what it concludes."""

from __future__ import annotations

from typing import Literal

from evenbench.records import Record
from evenbench.records.plan import Contender, Objective
from evenbench.records.speedups import Speedup

#: The folder of a run that holds what it recommends.
RECOMMENDED = "recommended"
#: Stands for that folder in stored text, since a run may be moved or come back from a site.
FOLDER_MARK = f"<run>/{RECOMMENDED}"
#: Why the recommended contender is what it is. With the first two it is a variant, and otherwise the baseline.
Outcome = Literal["faster", "keeps-limits", "unconfirmed", "none-faster", "over-limits", "failed", "unfinished"]


class AddedVariant(Record):
    """A contender that the search added to the plan's one comparison."""

    contender: Contender


class Choice(Record):
    """The end of a search. It is stored before the first round that confirms it."""

    #: None if there is nothing to confirm.
    contender: str | None
    #: The first of the fresh rounds, and how many are wanted.
    first_round: int = 0
    rounds: int = 0
    #: The budget of that search. Under a larger one it goes on.
    budget_s: float
    #: The variants for which it had no room.
    untried: list[str] = []


class HandOver(Record):
    contender: str
    #: The code that loads it, or the edit to make.
    lines: list[str]


class Tried(Record):
    """How one variant fared."""

    contender: str
    #: How it was timed. None if it failed.
    stage: Literal["screened", "raced", "confirmed"] | None = None
    #: Its speed over the baseline's. Only a confirmed one's is free of the search's luck.
    gain: float | None = None
    #: Why it may not be recommended. It completes "it ...".
    obstacle: str | None = None
    #: True if that is its check, and not a failure or a limit.
    is_lossy: bool = False


class Tuning(Record):
    objective: Objective
    outcome: Outcome
    baseline: str
    #: None if the baseline failed, or the run is not finished.
    recommended: str | None = None
    #: The variant that went on to fresh rounds, and its speed-up in those alone.
    confirmed: str | None = None
    gain: Speedup | None = None
    rounds: int = 0
    tried: list[Tried] = []
    untried: list[str] = []
    lines: list[str] = []

    @property
    def ok(self) -> bool:
        return self.outcome not in ("over-limits", "failed", "unfinished")
