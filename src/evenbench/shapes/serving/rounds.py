"""The trials of servers: start or find each one, let the workload load it, alone or in turns, and end it."""

from __future__ import annotations

import random
import re
import secrets
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from evenbench.engine.context import noting_failure
from evenbench.envs import Environment
from evenbench.envs.catalog import Definition, Family, definitions
from evenbench.records.loads import Service
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.serving.check import check_method
from evenbench.shapes.serving.metrics import services_of
from evenbench.shapes.serving.server import running_server
from evenbench.shapes.serving.turns import TurnPlan, plan_turns
from evenbench.shapes.serving.weights import prepare_weights
from evenbench.util.redaction import redactor
from evenbench.workloads import ServiceWorkload, workload_of_kind


class ServingRounds(Rounds):
    #: Of the round that is running: what all its contenders' prompts are drawn from, and who takes turns.
    _seed: int
    _turn_plan: TurnPlan

    @property
    def workload(self) -> ServiceWorkload:
        return workload_of_kind(self.comparison, ServiceWorkload)

    def prepare(self, contender: Contender, environment: Environment | None) -> None:
        if contender.use and not contender.command and environment:
            prepare_weights(self.context, self.workload, contender, environment)

    def run_round(self, contenders: list[Contender]) -> bool:
        rounds = self.rules().rounds
        if rounds and sum(map(seconds_of, services_of(list(rounds[-1].values())))) > self.budget_left_s():
            return False
        self.run_fresh_prompts(contenders)
        return True

    def run_fresh_prompts(self, contenders: list[Contender]) -> None:
        """Run a new round. One that was interrupted is left open, since a server may have cached its prompts."""
        rules = self.rules()
        number = max((trial.round + 1 for trial in rules.index.trials if trial.kind == "full"), default=0)
        contenders = self.shuffled(contenders, number)
        self._seed = secrets.randbits(31)
        self._turn_plan = plan_turns(self.plan, contenders, rules.rounds)
        together = [contender for contender in contenders if contender.name not in self._turn_plan.reasons]
        for contender in contenders:
            if contender not in together:
                self.run_contender(contender, number)
            elif contender is together[0]:
                self._run_together(together, number, self._turn_plan.turns)

    def run_contender(self, contender: Contender, number: int) -> None:
        self._run_together([contender], number, turns=1)

    def _run_together(self, contenders: list[Contender], number: int, turns: int) -> None:
        """Start the servers one by one, and then give each a piece of its load in each turn."""
        context = self.context
        trials = [context.new_trial(contender, "full", number, self._seed) for contender in contenders]
        has_own_cores = not any(contender.is_endpoint for contender in contenders)
        with context.recording(trials, has_own_cores), ExitStack() as stack:
            visits = [stack.enter_context(closing(self._visit(trial, turns))) for trial in trials]
            dice = random.Random(self._seed)
            while visits:
                # Each runs up to its next pause. One that has ended or failed drops out.
                visits = [visit for visit in visits if next(visit, False)]
                dice.shuffle(visits)

    def _visit(self, trial: Trial, turns: int) -> Generator[bool]:
        """Run one server's trial. If it takes turns, yield True before each, with its process tree stopped."""
        context = self.context
        contender = context.contender_of(trial)
        trial.service = Service()
        trial.mode = "turns" if turns > 1 else "sequential"
        trial.mode_reason = self._turn_plan.reasons.get(contender.name)
        methods = self.check_methods(contender)
        params = params_for(contender, self.workload.family, self.comparison.contenders)
        started = time.monotonic()
        stopped_s = 0.0
        with noting_failure(trial):
            with running_server(context, contender, trial, self.title_of(contender, trial.round)) as (server, tree):
                for _ in self.workload.visit(server, params, trial, "outputs" in methods, "quality" in methods, turns):
                    if tree and turns > 1:
                        tree.stop()
                        stopped_at = time.monotonic()
                        yield True
                        stopped_s += time.monotonic() - stopped_at
                        tree.resume()
            trial.wall_s = time.monotonic() - started - stopped_s
            if contender.use and not contender.command and trial.log:
                log = (context.run.path / trial.log).read_text("utf-8")
                _read_log(trial, definitions()[contender.use], log)
        if turns > 1:
            # Pages that it shares with a stopped rival count only in part, so its memory is that of its rounds alone.
            trial.usage.peak_memory_bytes = None
            trial.usage.memory_timeline = []

    def check_methods(self, contender: Contender) -> set[str]:
        """Name the checks that its trial must leave evidence for."""
        contenders = [other for other in self.comparison.contenders if not other.skip]
        has_rivals = len(contenders) > 1 or self.plan.has_peers
        if not has_rivals or self.context.index.of(contender, "full"):  # Answers don't change from round to round.
            return set()
        return {check_method(other) for other in contenders}


def seconds_of(service: Service) -> float:
    """Return what a later round of it would take. Its first trial also holds the checks."""
    return (service.startup_s or 0) + sum(load.seconds for load in service.loads)


def params_for(contender: Contender, family: str, everyone: Sequence[Contender] = ()) -> dict[str, Any]:
    """Return its settings, with each `auto` settled that a rival engine or its own engine's options decide."""

    def adapter_of(each: Contender) -> Family | None:
        return definitions()[each.use].families.get(family) if each.use and not each.skip else None

    decided = [adapter.auto_for_all for adapter in map(adapter_of, everyone) if adapter]
    if adapter := adapter_of(contender):
        decided += [settings for option, settings in adapter.auto_with.items() if contender.options.get(option)]
    params = dict(redactor.restored(contender).params)
    for settings in decided:
        params |= {key: value for key, value in settings.items() if params[key] == "auto"}
    return params


def _read_log(trial: Trial, engine: Definition, log: str) -> None:
    trial.notes += [note for pattern, note in engine.log_notes.items() if re.search(pattern, log)]
    if engine.unverified:
        trial.notes.append("was started with flags that evenbench's makers have not run on a GPU")
    for name, pattern in engine.log_facts.items():
        if words := re.findall(pattern, log):
            trial.facts[name] = " ".join(dict.fromkeys(words))
