"""The trials of a model's runtimes: one alone that is checked, timing rounds, and more calls for a p99."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

from evenbench.analysis.rules import RulesFor
from evenbench.analysis.tuning import Standing
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.engine.running_trial import RunningTrial
from evenbench.envs import Environment
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.records.trials import Kind
from evenbench.shapes.calls.artefacts import Artefact, artefact_for
from evenbench.shapes.calls.grading import check_again, check_fully
from evenbench.shapes.calls.hand_over import hand_over
from evenbench.shapes.calls.latencies import calls_needed
from evenbench.shapes.calls.models import OF_INPUTS, Model
from evenbench.shapes.calls.rules import CallRules
from evenbench.shapes.calls.variants import next_variants
from evenbench.shapes.rounds import TrialCounts, round_counts
from evenbench.shapes.steps.metrics import MIN_STEPS, compile_s
from evenbench.shapes.steps.round_plan import plan_round
from evenbench.shapes.steps.rounds import StepRounds
from evenbench.shapes.steps.solo_trial import note_core_use
from evenbench.shapes.steps.step_times import mean_step_s
from evenbench.shapes.steps.timing_round import TimingRound
from evenbench.util.files import short_hash
from evenbench.util.redaction import redactor
from evenbench.util.units import format_seconds

#: A full trial times so many legs of about this length.
FULL_LEGS = 5
FULL_LEG_S = 0.2
#: Other programs may spoil a round of calls for the p99, so it can be tried again.
MOST_TAILS = 3
#: About this much of a first compilation makes kernels, which later trials find ready.
KERNELS_SHARE = 0.7
NO_CALLS = "ended before it was called. A script hands its call to `serve`"


class CallRounds(StepRounds):
    def __init__(self, context: ComparisonContext, rules_for: RulesFor) -> None:
        super().__init__(context, rules_for)
        self._models: dict[str, Model] = {}
        self._artefacts: dict[str, Artefact] = {}

    @classmethod
    def expected_trials(cls, plan: Plan, comparison: Comparison) -> TrialCounts:
        return {"full": (1, 1), "timing": round_counts(plan), "tail": (0, MOST_TAILS)}

    @classmethod
    def note_on_plan(cls, comparison: Comparison) -> str | None:
        return "The model is exported first, once. Tail trials make up the calls that a p99 lacks."

    def rules(self) -> CallRules:
        return CallRules(self.context.index, None)

    def model_of(self, contender: Contender) -> Model:
        key = short_hash([contender.params[name] for name in OF_INPUTS])
        if key not in self._models:
            self._models[key] = Model(self.context, redactor.restored(contender).params)
        return self._models[key]

    def prepare(self, contender: Contender, environment: Environment | None) -> None:
        model = self.model_of(contender)
        artefact = Artefact()
        if environment and not contender.command:
            artefact = artefact_for(self.context, model, contender, environment)
        self._artefacts[contender.name] = artefact
        self.context.prepared[contender.name] = {
            "source": model.source,
            "file": artefact.file,
            "inputs": model.inputs,
            "input_names": list(model.reference.facts["shapes"]),
            "kernels": self.context.scratch.absolute() / f"kernels-{short_hash(contender.name)}",
        }

    def before_rounds(self) -> None:
        for contender in self.rules().active_contenders:
            if not self.context.index.of(contender, "full"):
                self.run_alone(contender, "full", 0)

    def run_alone(self, contender: Contender, kind: Kind, number: int) -> None:
        context = self.context
        title = f"{self.comparison.title}: {contender.name}"
        trial = context.new_trial(contender, kind, number, self.plan.seed)
        context.progress.status(f"{title}, first calls")
        with context.recording([trial]), noting_failure(trial), context.launch(contender, trial) as running:
            if not running.await_loop(contender.device):
                raise TrialError(NO_CALLS)
            self._time_alone(running)
            context.progress.status(f"{title}, checking its answers")
            self._describe(running, contender)
            check_fully(running, self.model_of(contender), contender, self.comparison.quality_margin, context.scratch)
        if trial.check and trial.loop and kind == "full":
            call_s = format_seconds(mean_step_s(trial.loop.stretches))
            context.progress.line(f"{title}: about {call_s} a call, {trial.check.status}")

    def _time_alone(self, running: RunningTrial) -> None:
        loop = running.loop
        while len(loop.stretches) < FULL_LEGS:
            is_warm = len(loop.warm_up) >= MIN_STEPS
            calls = math.ceil(FULL_LEG_S / mean_step_s((loop.stretches or loop.warm_up)[-1:])) if is_warm else 1
            leg = running.run(calls)
            if not leg or running.ended:
                raise TrialError(NO_CALLS)
            (loop.stretches if is_warm else loop.warm_up).append(leg)
            if is_warm:
                note_core_use(running, leg, self.plan.turns == "auto")

    def _describe(self, running: RunningTrial, contender: Contender) -> None:
        model, artefact, trial = self.model_of(contender), self._artefacts[contender.name], running.trial
        facts = model.reference.facts
        running.loop.batch_size = facts["batch_size"]
        trial.work = {
            "model_version": model.identity["version"],
            **{key: facts[key] for key in ("batch_size", "shapes")},
        }
        trial.facts["inputs"] = "yours" if facts["has_own_data"] else "made up"
        if model.identity.get("precision", "fp32") != "fp32":
            trial.facts["precision"] = model.identity["precision"]
        if artefact.file:
            trial.facts["model_bytes"] = sum(file.stat().st_size for file in artefact.files)
            trial.facts["export_s"] = artefact.seconds

    def start_s(self, contender: Contender) -> float:
        full = self.context.index.of(contender, "full")
        if not full or not full[0].loop or not full[0].facts.get("compiles_each_shape"):
            return super().start_s(contender)
        return super().start_s(contender) - KERNELS_SHARE * compile_s(full[0].loop)

    def after_timing(self, running: RunningTrial) -> None:
        contender = self.context.contender_of(running.trial)
        check_again(running, self.model_of(contender), contender, self.context.scratch)

    def after_rounds(self) -> None:
        if self.plan.diff:
            self.repeat_full_trials()
        rules = self.rules()
        if self.plan.tune:  # Most variants were only screened.
            choice = self.context.run.choice
            names = (self.comparison.contenders[0].name, choice and choice.contender)
            self._make_calls_for_p99([each for each in rules.alike_contenders if each.name in names])
        elif self.plan.rounds != 0:
            self._make_calls_for_p99(rules.alike_contenders)

    def _make_calls_for_p99(self, contenders: list[Contender]) -> None:
        context = self.context
        try:
            while lacking := self._lacking_calls(contenders):
                entrants = [each for each in contenders if each.name in lacking]
                left_s = context.budget_s - context.index.spent_s - self.reserved_s
                rules = self.rules()
                plan = plan_round(context, rules, entrants, left_s)
                plan = replace(plan, turns=math.ceil(1.05 * max(lacking.values()) / plan.steps) + 1, goes_to_end=False)
                calls = plan.turns * (plan.steps + plan.skip)
                costs = {each.name: self.start_s(each) + calls * rules.call_s(each) for each in entrants}
                if sum(costs.values()) > left_s:
                    contenders = [each for each in entrants if costs[each.name] < max(costs.values())]
                    continue
                number = sum(trial.kind == "tail" for trial in context.index.trials)
                title = f"{self.comparison.title}: more calls for a p99"
                TimingRound(context, number, plan, title, left_s, self.after_timing, "tail").run(entrants)
        finally:
            context.close_parents()

    def _lacking_calls(self, contenders: list[Contender]) -> dict[str, int]:
        rules = self.rules()
        lacking = {
            each.name: calls_needed(99) - sum(map(len, rules.calls_of(each)))
            for each in contenders
            if each in rules.alike_contenders and len(rules.index.of(each, "tail")) < MOST_TAILS
        }
        return {name: calls for name, calls in lacking.items() if calls > 0}

    def next_variants(self, standings: list[Standing]) -> list[Contender]:
        assert self.plan.tune
        return next_variants(self.plan.tune, self.model_of(standings[0].contender), standings)

    def measure_limits(self, contenders: list[Contender]) -> None:
        if self.plan.tune and self.plan.tune.max_p99_s:
            limit_s = self.plan.tune.max_p99_s
            # One whose mean is far over the limit needs no more calls to be ruled out.
            self._make_calls_for_p99([each for each in contenders if self.rules().call_s(each) < 1.5 * limit_s])

    def hand_over(self, contender: Contender, folder: Path) -> list[str]:
        return hand_over(self.model_of(contender), contender, self._artefacts[contender.name], folder)
