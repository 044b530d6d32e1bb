"""The trials of jobs that work in steps: a check round, full trials, timing rounds, and any untimed extras."""

from __future__ import annotations

import math

from evenbench.analysis.gates.diff import MOST_PAIRS, OUTSIDE_STEPS, DiffGates
from evenbench.analysis.verdicts import judge
from evenbench.engine.running_trial import RunningTrial
from evenbench.records.gates import Gate
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.records.trials import Kind
from evenbench.shapes.rounds import Rounds, TrialCounts, round_counts
from evenbench.shapes.slices import UNSOUND, SlicedJob, last_alone, reasons_against_slices, run_in_slices
from evenbench.shapes.steps.check_round import run_check_round
from evenbench.shapes.steps.extra_trials import find_largest_batches, run_profiles
from evenbench.shapes.steps.metrics import loops_of
from evenbench.shapes.steps.round_plan import RoundPlan, plan_round
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.seed_trials import run_seed_trials
from evenbench.shapes.steps.solo_trial import run_solo_trial
from evenbench.shapes.steps.timing_round import TimingRound
from evenbench.shapes.steps.why_trials import run_why_trials


class StepRounds(Rounds):
    @classmethod
    def expected_trials(cls, plan: Plan, comparison: Comparison) -> TrialCounts:
        if comparison.division == "open":
            return super().expected_trials(plan, comparison)
        checks = 1 if comparison.checking.needs_own_trial else 0
        counts = {"check": (checks, checks), "full": (plan.full_rounds, plan.full_rounds), "timing": round_counts(plan)}
        if plan.why:
            counts["why"] = (0, 1)
        if plan.profile:
            counts["profile"] = (1, 1)
        return counts

    @classmethod
    def note_on_plan(cls, comparison: Comparison) -> str | None:
        note = "The check adds untimed trials where updates differ or quality is worse."
        if any(contender.command for contender in comparison.contenders):
            note += " If a command does not train, full trials replace the timing ones."
        return note if comparison.division == "closed" else None

    def rules(self) -> StepRules:
        rules = super().rules()
        assert isinstance(rules, StepRules)
        return rules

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

    def next_round_s(self, contenders: list[Contender], last_round_s: float) -> float:
        """The first round may have gone to the job's end, and says little of the others."""
        rules = self.rules()
        if rules.ranks_whole_runs or len(rules.rounds) > 1:
            return last_round_s
        return plan_round(self.context, rules, contenders, self.budget_left_s()).expected_s

    def run_round(self, contenders: list[Contender]) -> bool:
        rules = self.rules()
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
        self._run_timing_round(contenders, round_plan, done, left_s)
        return True

    def run_round_within(self, contenders: list[Contender], seconds: float, is_fresh: bool = False) -> None:
        rules = self.rules()
        if rules.ranks_whole_runs:
            super().run_round_within(contenders, seconds, is_fresh)
            return
        done = max(len(rules.trials_in_rounds(contender)) for contender in contenders)
        self._run_timing_round(contenders, self.plan_within(rules, contenders, seconds, is_fresh), done, seconds)

    def plan_within(self, rules: StepRules, contenders: list[Contender], seconds: float, is_fresh: bool) -> RoundPlan:
        return plan_round(self.context, rules, contenders, seconds, is_fresh)

    def start_s(self, contender: Contender) -> float:
        loops = loops_of(self.context.index.of(contender, "full"))
        if not loops:
            return super().start_s(contender)
        return (loops[0].startup_s or 0) + sum(leg.seconds for leg in loops[0].warm_up)

    def _run_timing_round(self, contenders: list[Contender], round_plan: RoundPlan, done: int, left_s: float) -> None:
        last = self.context.index.last_timing
        number = last.round + 1 if last else 0
        title = f"{self.comparison.title}: round {done + 1}"
        timing_round = TimingRound(self.context, number, round_plan, title, left_s, self.after_timing)
        timing_round.run(self.shuffled(contenders, number))

    def after_timing(self, running: RunningTrial) -> None:
        """Ask a process for any further evidence, once its turns are over."""

    def run_alone(self, contender: Contender, kind: Kind, number: int) -> None:
        run_solo_trial(self, contender, kind, number)

    def after_rounds(self) -> None:
        rules = self.rules()
        if self.plan.diff:
            self.repeat_full_trials()
        if self.plan.why and not rules.ranks_whole_runs:
            self._find_out_why()
        if self.plan.profile and not rules.ranks_whole_runs:
            run_profiles(self.context, rules.active_contenders)
        if self.plan.largest_batch:
            find_largest_batches(self.context)

    def _gates(self) -> list[Gate]:
        rules = self.rules()
        return DiffGates(self.plan.diff, rules.index, *judge(self.plan, rules)[0]).all() if self.plan.diff else []

    def repeat_full_trials(self) -> None:
        """Run both sides again while a gate on whole trials is open, and nothing else has failed."""
        contenders = self.comparison.contenders
        for number in range(1, MOST_PAIRS):
            gates = self._gates()
            is_open = any(gate.outcome == "unknown" for gate in gates[1:])
            if not is_open or any(gate.outcome == "regressed" for gate in gates):
                return
            index = self.context.index
            if sum(index.of(contender, "full")[0].spent_s for contender in contenders) > self.budget_left_s():
                return
            for contender in self.shuffled(contenders, number):
                if not index.has(contender, "repeat", number):
                    self.run_alone(contender, "repeat", number)

    def _find_out_why(self) -> None:
        rules = self.rules()
        results, _ = judge(self.plan, rules)
        whole_job = any(gate.metric == OUTSIDE_STEPS and gate.outcome == "regressed" for gate in self._gates())
        gaps = {
            result.contender: abs(math.log(result.speedup.value)) or 1.0
            for result in results
            if result.speedup and not result.why and result.verdict != "baseline"
            if whole_job or result.verdict in ("faster", "slower")
        }
        if gaps:
            baseline = next(result.contender for result in results if result.verdict == "baseline")
            contenders = [each for each in rules.active_contenders if each.name in (baseline, *gaps)]
            run_why_trials(self.context, rules, contenders, min(gaps.values()), whole_job)
