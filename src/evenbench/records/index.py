"""One comparison's trials, indexed for the questions that the engine and the analysis both ask."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from evenbench.records.plan import Comparison, Contender
from evenbench.records.trials import Kind, Trial


class TrialIndex:
    """Index a comparison's stored trials by contender and round.

    It is a snapshot, and does not see trials that are stored later.
    """

    def __init__(self, comparison: Comparison, trials: Iterable[Trial]) -> None:
        self.comparison = comparison
        self.trials = [trial for trial in trials if trial.comparison == comparison.id]
        self._by_contender: dict[str, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            self._by_contender[trial.contender].append(trial)

    def all_of(self, contender: Contender) -> list[Trial]:
        return self._by_contender[contender.name]

    def of(self, contender: Contender, *kinds: Kind) -> list[Trial]:
        """Return its trials of these kinds that did not fail."""
        return [trial for trial in self.all_of(contender) if trial.kind in kinds and not trial.failure]

    def has(self, contender: Contender, kind: Kind, number: int) -> bool:
        return any(trial.round == number for trial in self.of(contender, kind))

    def failure(self, contender: Contender) -> Trial | None:
        """Return its first trial that failed. One under a seed that the user never chose says nothing of it."""
        return next((trial for trial in self.all_of(contender) if trial.failure and trial.kind != "seed"), None)

    def whole_runs(self, contender: Contender, number: int) -> list[Trial]:
        """Return a round's full trial, and the shortened ones that followed it."""
        return self._whole_runs.get((contender.name, number), [])

    def has_finished(self, contender: Contender, number: int) -> bool:
        """True if the round has its full trial, and no shortened one is still to come."""
        return any(not trial.has_shorter for trial in self.whole_runs(contender, number))

    @cached_property
    def _whole_runs(self) -> dict[tuple[str, int], list[Trial]]:
        by_round: dict[tuple[str, int], list[Trial]] = defaultdict(list)
        for trial in self.trials:
            if trial.kind in ("full", "short") and not trial.failure:
                by_round[trial.contender, trial.round].append(trial)
        return by_round

    @cached_property
    def working_contenders(self) -> list[Contender]:
        """Those that are not skipped and have not failed."""
        contenders = self.comparison.contenders
        return [contender for contender in contenders if not contender.skip and not self.failure(contender)]

    @cached_property
    def last_timing(self) -> Trial | None:
        """The last trial of a timing round. One that was forked and failed is `discarded`."""
        return next((trial for trial in reversed(self.trials) if trial.kind == "timing" or trial.parent), None)

    def latest(self, contender: Contender, kind: Kind) -> Trial | None:
        return next((trial for trial in reversed(self.all_of(contender)) if trial.kind == kind), None)

    @property
    def spent_s(self) -> float:
        return sum(trial.spent_s for trial in self.trials)
