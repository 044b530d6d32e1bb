"""One comparison's trials, sorted into what the engine and the analysis both ask of them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from evenbench.records.plan import Comparison, Contender
from evenbench.records.trials import Kind, Mode, Trial

#: A script with fewer steps has no steady state, and is timed as a whole.
MIN_STEPS = 4


class TrialIndex:
    """It does not see trials that are stored later."""

    def __init__(self, comparison: Comparison, trials: Iterable[Trial]) -> None:
        self.comparison = comparison
        self.trials = [trial for trial in trials if trial.comparison == comparison.id]
        self._by_contender: dict[str, list[Trial]] = {one.name: [] for one in comparison.contenders}
        for trial in self.trials:
            self._by_contender.setdefault(trial.contender, []).append(trial)

    def of(self, contender: Contender, *kinds: Kind) -> list[Trial]:
        trials = self._by_contender[contender.name]
        return [trial for trial in trials if trial.kind in kinds and not trial.failure]

    def all_of(self, contender: Contender) -> list[Trial]:
        return self._by_contender[contender.name]

    def has(self, contender: Contender, kind: Kind, number: int) -> bool:
        return any(trial.round == number for trial in self.of(contender, kind))

    def ladder(self, contender: Contender, number: int) -> list[Trial]:
        """Return a round's full job, and the shorter ones that followed it."""
        return self._ladders.get((contender.name, number), [])

    def has_finished(self, contender: Contender, number: int) -> bool:
        return any(not trial.has_shorter for trial in self.ladder(contender, number))

    @cached_property
    def _ladders(self) -> dict[tuple[str, int], list[Trial]]:
        ladders: dict[tuple[str, int], list[Trial]] = {}
        for trial in self.trials:
            if trial.kind in ("full", "short") and not trial.failure:
                ladders.setdefault((trial.contender, trial.round), []).append(trial)
        return ladders

    def failure(self, contender: Contender) -> Trial | None:
        return next((trial for trial in self._by_contender[contender.name] if trial.failure), None)

    @cached_property
    def live(self) -> list[Contender]:
        working = [one for one in self.comparison.contenders if not one.skip and not self.failure(one)]
        if self.comparison.division == "closed":
            return working
        # One miss of the target is final, so it takes no more of the budget.
        target = self.comparison.quality_target or 0
        return [
            one
            for one in working
            if all(any(grade.quality >= target for grade in trial.grades) for trial in self.of(one, "full"))
        ]

    @cached_property
    def is_batch(self) -> bool:
        """True when steps can't be timed or compared, so that all are ranked as whole jobs."""
        if self.comparison.shape != "stepped" or self.comparison.division == "open":
            return True
        return any(
            trial.loop is None or (trial.wall_s is not None and trial.loop.steps < MIN_STEPS)
            for one in self.live
            if one.command
            for trial in self.of(one, "check", "full")
        )

    @cached_property
    def last_timing(self) -> Trial | None:
        return next((trial for trial in reversed(self.trials) if trial.kind == "timing"), None)

    @property
    def mode(self) -> Mode:
        return self.last_timing.mode if self.last_timing else "sequential"

    def rounds(self) -> list[dict[str, Trial]]:
        """Return the rounds that verdicts rest on: those of the present mode that everyone finished."""
        live, mode = self.live, self.mode
        kind: Kind = "full" if self.is_batch else "timing"
        by_round: dict[int, dict[str, Trial]] = {}
        for one in live:
            for trial in self.of(one, kind):
                is_whole = (trial.wall_s is not None or trial.imported) and self.has_finished(one, trial.round)
                if is_whole if kind == "full" else trial.mode == mode:
                    by_round.setdefault(trial.round, {})[one.name] = trial
        return [trials for _, trials in sorted(by_round.items()) if len(trials) == len(live)]

    @property
    def spent_s(self) -> float:
        return sum(trial.spent_s for trial in self.trials)
