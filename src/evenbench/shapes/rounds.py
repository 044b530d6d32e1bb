"""What the schedule asks of a shape: its set-up, its check round, and one more round."""

from __future__ import annotations

import math
import random
from abc import ABC, abstractmethod
from pathlib import Path

from evenbench.analysis.rules import Rules, RulesFor
from evenbench.analysis.stats.intervals import LOOKS
from evenbench.analysis.tuning import Standing
from evenbench.engine.context import ComparisonContext
from evenbench.envs import Environment
from evenbench.records.plan import Comparison, Contender, Plan

#: The fewest and the most trials of each kind.
TrialCounts = dict[str, tuple[int, int]]
#: The parts of a tune's budget for the full trial of its baseline, whose end shows the job's length, and of a variant.
BASELINE_SHARE = 0.2
VARIANT_SHARE = 0.07


class Rounds(ABC):
    """Run one comparison's trials. The defaults suit jobs that run to their end, once a round.

    What comes next follows from the stored trials, so that resuming is running again.
    """

    def __init__(self, context: ComparisonContext, rules_for: RulesFor) -> None:
        self.context = context
        self.plan = context.plan
        self.comparison = context.comparison
        self._rules_for = rules_for
        #: By contender, for the round that is running.
        self.why_alone: dict[str, str | None] = {}
        #: The part of the budget that a tune keeps for its later stages.
        self.reserved_s = 0.0

    @classmethod
    def expected_trials(cls, plan: Plan, comparison: Comparison) -> TrialCounts:
        """Count one contender's trials, for a dry run."""
        return {"full": max(round_counts(plan), (1, 1))}

    @classmethod
    def note_on_plan(cls, comparison: Comparison) -> str | None:
        """Say what those counts leave out."""
        return None

    def prepare(self, contender: Contender, environment: Environment | None) -> None:  # noqa: B027
        """Get what a contender needs beside its environment and the data, before any clock runs."""

    def before_rounds(self) -> None:  # noqa: B027
        """Run what the rounds depend on, such as a check round."""

    def next_round_s(self, contenders: list[Contender], last_round_s: float) -> float:
        """Estimate how long the next round takes."""
        return last_round_s

    def run_round(self, contenders: list[Contender]) -> bool:
        """Run one more round of these contenders, or return False if the budget has no room for it."""
        rules = self.rules()
        index = rules.index

        def spent_s(number: int) -> float:
            return sum(trial.spent_s for contender in contenders for trial in index.whole_runs(contender, number))

        # The one after the last whole one, which finishes a round that an interruption left open.
        number = max((trial.round + 1 for trials in rules.rounds for trial in trials.values()), default=0)
        if rules.rounds and spent_s(number - 1) - spent_s(number) > self.budget_left_s():
            return False
        while all(index.has_finished(contender, number) for contender in contenders):
            number += 1
        self.run_each(contenders, number)
        return True

    @abstractmethod
    def run_contender(self, contender: Contender, number: int) -> None:
        """Run what a contender still lacks of a round."""

    def after_rounds(self) -> None:  # noqa: B027
        """Run the untimed trials that the study asks for, and tidy up."""

    # A tune. Its search calls `prepare` and then `before_rounds` for each variant that it adds.

    def next_variants(self, standings: list[Standing]) -> list[Contender]:
        """Return the untried variants that are worth trying now, the most promising first.

        `standings` has all that were tried, and starts with the baseline.
        """
        return []

    def screening_share(self, contender: Contender) -> float:
        """Return the part of the budget after which its full trial is cut short."""
        return BASELINE_SHARE if contender.name == self.comparison.contenders[0].name else VARIANT_SHARE

    def measure_limits(self, contenders: list[Contender]) -> None:  # noqa: B027
        """Run what these still lack for the figures that the tune limits. It is asked again and again."""

    def run_round_within(self, contenders: list[Contender], seconds: float, is_fresh: bool = False) -> None:
        """Run one more round, in about this time if it can be done. A fresh one shares no process with any other."""
        self.run_round(contenders)

    def start_s(self, contender: Contender) -> float:
        """Estimate what a contender adds to a round however short, as by its start."""
        return sum(trial.spent_s for trial in self.context.index.of(contender, "full")[:1])

    def fresh_start_s(self, contender: Contender) -> float:
        """Estimate the same for a fresh round."""
        return self.start_s(contender)

    def hand_over(self, contender: Contender, folder: Path) -> list[str]:
        """Leave what is needed to use the recommended contender in this empty folder, and return the lines to show.

        It may be the baseline.
        """
        return []

    def rules(self) -> Rules:
        """Return the shape's rules on the trials that are stored now."""
        return self._rules_for(self.context.index, self.context.run.checks.get(self.comparison.id))

    def run_together(self, contenders: list[Contender], number: int) -> None:  # noqa: B027
        """Run in turns what can take them. `run_contender` follows, for what is then still lacking."""

    def run_each(self, contenders: list[Contender], number: int) -> None:
        # The baseline makes the weights of `trial.start`, so it goes first where scripts use them.
        if not self.context.start_file(self.plan.seed).exists():
            contenders = self.shuffled(contenders, number)
            self.run_together(contenders, number)
        for contender in contenders:
            self.run_contender(contender, number)

    def shuffled(self, contenders: list[Contender], number: int) -> list[Contender]:
        return random.Random(f"{self.plan.seed}/{self.comparison.id}/{number}").sample(contenders, len(contenders))

    def budget_left_s(self) -> float:
        if self.plan.rounds is not None and self.plan.budget_s is None:
            return math.inf
        return self.context.budget_s - self.context.index.spent_s - self.reserved_s

    def title_of(self, contender: Contender, number: int) -> str:
        return f"{self.comparison.title}: round {number + 1}, {contender.name}"


def round_counts(plan: Plan) -> tuple[int, int]:
    """Return the fewest and the most rounds."""
    return (LOOKS[0], LOOKS[-1]) if plan.rounds is None else (plan.rounds, plan.rounds)
