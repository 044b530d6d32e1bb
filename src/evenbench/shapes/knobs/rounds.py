"""The trials of a script's tune: those of any job in steps, with the knobs as variants."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from evenbench.analysis.tuning import Standing
from evenbench.engine.attaching import why_unattached
from evenbench.errors import InputError
from evenbench.records.plan import Contender
from evenbench.shapes.knobs.edits import edits_for
from evenbench.shapes.knobs.rules import KnobRules
from evenbench.shapes.knobs.variants import next_knobs, variant_of
from evenbench.shapes.rounds import BASELINE_SHARE
from evenbench.shapes.steps.metrics import MIN_STEPS
from evenbench.shapes.steps.round_plan import RoundPlan
from evenbench.shapes.steps.rounds import StepRounds
from evenbench.shapes.steps.rules import StepRules

#: A job that takes at most this part of the budget is confirmed in whole runs, and a longer one by projection.
WHOLE_RUN_SHARE = 0.06


class KnobRounds(StepRounds):
    def rules(self) -> KnobRules:
        rules = super().rules()
        assert isinstance(rules, KnobRules)
        return rules

    def before_rounds(self) -> None:
        super().before_rounds()
        index = self.context.index
        baseline = self.comparison.contenders[0]
        if not index.failure(baseline) and not self.rules().script:
            cause = why_unattached(index, baseline) or f"showed no PyTorch training of {MIN_STEPS} steps or more"
            advice = "To compare other programs, use: evenbench run --cmd A --cmd B"
            raise InputError(f"there is nothing to tune: the command {cause}. {advice}")

    def next_variants(self, standings: list[Standing]) -> list[Contender]:
        rules = self.rules()
        baseline = standings[0].contender
        full = rules.index.of(baseline, "full")[0]
        assert rules.script and full.loop
        cores = max(1, len(full.facts.get("cores", ())) // full.loop.ranks)
        step_s = rules.job_time(baseline, full).step_s
        return [
            variant_of(baseline, knobs) for knobs in next_knobs(rules.script, step_s, rules.steps, cores, standings)
        ]

    def screening_share(self, contender: Contender) -> float:
        # It may compile again for the last batch or for evaluation, which only a later step shows.
        return BASELINE_SHARE if "compile" in contender.options else super().screening_share(contender)

    def fresh_start_s(self, contender: Contender) -> float:
        wall_s = self.context.index.of(contender, "full")[0].wall_s
        return wall_s if wall_s and self._confirms_whole_runs() else self.start_s(contender)

    def plan_within(self, rules: StepRules, contenders: list[Contender], seconds: float, is_fresh: bool) -> RoundPlan:
        plan = super().plan_within(rules, contenders, seconds, is_fresh)
        if not is_fresh:
            return plan
        # Start-up and compiling count in the gain, so each has the machine to itself for those.
        plan = replace(plan, crowd=frozenset())
        return replace(plan, goes_to_end=True, runs_out=True) if self._confirms_whole_runs() else plan

    def hand_over(self, contender: Contender, folder: Path) -> list[str]:
        script = self.rules().script
        return edits_for(contender, script, Path(self.plan.folder)) if script else []

    def _confirms_whole_runs(self) -> bool:
        wall_s = self.context.index.of(self.comparison.contenders[0], "full")[0].wall_s
        return (
            not self.comparison.job_steps and wall_s is not None and wall_s <= WHOLE_RUN_SHARE * self.context.budget_s
        )
