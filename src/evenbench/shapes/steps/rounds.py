"""The trials of jobs that work in steps: a check round, full trials, timing rounds, and any untimed extras."""

from __future__ import annotations

from evenbench.analysis.stats.intervals import LOOKS
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.shapes.rounds import Rounds, TrialCounts, round_counts
from evenbench.shapes.steps.check_round import run_check_round
from evenbench.shapes.steps.extra_trials import find_largest_batches, run_profiles
from evenbench.shapes.steps.round_plan import plan_round, recent_loops
from evenbench.shapes.steps.seed_trials import run_seed_trials
from evenbench.shapes.steps.solo_trial import run_solo_trial
from evenbench.shapes.steps.timing_round import run_timing_round


class StepRounds(Rounds):
    @classmethod
    def expected_trials(cls, plan: Plan, comparison: Comparison) -> TrialCounts:
        if comparison.division == "open":
            return super().expected_trials(plan, comparison)
        checks = 1 if comparison.checking.needs_own_trial else 0
        counts = {"check": (checks, checks), "full": (plan.full_rounds, plan.full_rounds), "timing": round_counts(plan)}
        if plan.profile:
            counts["profile"] = (1, 1)
        return counts

    @classmethod
    def note_on_plan(cls, comparison: Comparison) -> str | None:
        note = "The check adds untimed trials where updates differ or quality is worse."
        if any(contender.command for contender in comparison.contenders):
            note += " If a command does not train, full trials replace the timing ones."
        return note if comparison.division == "closed" else None

    def before_rounds(self) -> None:
        if self.comparison.division == "closed":
            run_check_round(self, self.rules().active_contenders)
        full_rounds = 1 if self.rules().ranks_whole_runs else self.plan.full_rounds
        for number in range(full_rounds):
            self.run_each(number)
        run_seed_trials(self)

    def run_contender(self, contender: Contender, number: int) -> None:
        if not self.context.index.has(contender, "full", number):
            run_solo_trial(self, contender, "full", number)

    def run_round(self) -> bool:
        rules = self.rules()
        if rules.ranks_whole_runs:
            return super().run_round()
        index = rules.index
        done = len(rules.rounds)
        left_s = self.budget_left_s()
        # Rounds are the evidence, so a tight budget shortens them before it cuts their number.
        goal = self.plan.rounds or next(look for look in (*LOOKS, done + 1) if look > done)
        round_plan = plan_round(self.plan, rules, left_s / max(1, goal - done))

        last = index.last_timing
        number = last.round + 1 if last else 0
        is_left_open = last and not all(index.has(each, "timing", last.round) for each in rules.active_contenders)
        if last and index.mode == "turns" and not round_plan.turns:
            self.context.progress.line(f"{self.comparison.title}: starting again without turns: {round_plan.reason}")
            done = 0
        elif is_left_open and not round_plan.turns:
            number -= 1  # Finish the round that an interruption left open.
        elif done and round_plan.expected_s(recent_loops(rules)) > left_s:
            return False
        order = self.shuffled(rules.active_contenders, number)
        run_timing_round(self.context, order, number, round_plan, f"{self.comparison.title}: round {done + 1}")
        return True

    def after_rounds(self) -> None:
        rules = self.rules()
        if self.plan.profile and not rules.ranks_whole_runs:
            run_profiles(self.context, rules.active_contenders)
        if self.plan.largest_batch:
            find_largest_batches(self.context)
