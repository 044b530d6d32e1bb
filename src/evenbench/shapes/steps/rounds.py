"""The trials of jobs that work in steps: a check round, full trials, timing rounds, and any untimed extras."""

from __future__ import annotations

from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.shapes.rounds import Rounds, TrialCounts, round_counts
from evenbench.shapes.slices import UNSOUND, SlicedJob, last_alone, reasons_against_slices, run_in_slices
from evenbench.shapes.steps.check_round import run_check_round
from evenbench.shapes.steps.extra_trials import find_largest_batches, run_profiles
from evenbench.shapes.steps.round_plan import plan_round
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.seed_trials import run_seed_trials
from evenbench.shapes.steps.solo_trial import run_solo_trial
from evenbench.shapes.steps.timing_round import TimingRound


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
            self.run_each(self.rules().active_contenders, number)
        run_seed_trials(self)

    def run_together(self, contenders: list[Contender], number: int) -> None:
        """Let bare commands take turns by slices of time."""
        context = self.context
        index = context.index
        lacking = [contender for contender in contenders if not index.has(contender, "full", number)]
        # The first round gives the check its evidence, and the figures of memory that no rival shared.
        if not number or not self.rules().ranks_whole_runs or self.comparison.division == "open":
            return
        self.why_alone = reasons_against_slices(context, lacking)
        jobs = []
        for contender in lacking:
            alone = last_alone(index, contender)
            if alone and contender.name not in self.why_alone:
                jobs.append(
                    SlicedJob(contender, context.new_trial(contender, "full", number, self.plan.seed + number), alone)
                )
        if jobs:
            with context.recording([job.trial for job in jobs]):
                run_in_slices(context, jobs, f"{self.comparison.title}: round {number + 1}")
            self.why_alone |= {job.contender.name: f"{job.contender.name} {UNSOUND}" for job in jobs}

    def run_contender(self, contender: Contender, number: int) -> None:
        if not self.context.index.has(contender, "full", number):
            run_solo_trial(self, contender, "full", number)

    def run_round(self, contenders: list[Contender]) -> bool:
        rules = self.rules()
        assert isinstance(rules, StepRules)
        if rules.ranks_whole_runs:
            return super().run_round(contenders)
        left_s = self.budget_left_s()
        round_plan = plan_round(self.context, rules, contenders, left_s)
        done = max(len(rules.trials_in_rounds(contender)) for contender in contenders)
        starts_again = [contender.name for contender in contenders if rules.must_start_again(contender)]
        for name in starts_again:
            self.context.progress.line(
                f"{self.comparison.title}: starting again without turns: {round_plan.alone[name]}"
            )
        if done and not starts_again and round_plan.expected_s > left_s:
            return False
        last = rules.index.last_timing
        number = last.round + 1 if last else 0
        title = f"{self.comparison.title}: round {done + 1}"
        TimingRound(self.context, number, round_plan, title, left_s).run(self.shuffled(contenders, number))
        return True

    def after_rounds(self) -> None:
        rules = self.rules()
        if self.plan.profile and not rules.ranks_whole_runs:
            run_profiles(self.context, rules.active_contenders)
        if self.plan.largest_batch:
            find_largest_batches(self.context)
