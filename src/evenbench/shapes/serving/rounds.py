"""The trials of servers: start or find each one, let the workload load it, and stop it."""

from __future__ import annotations

import re
import secrets
import time
from typing import Any

from evenbench.engine.context import noting_failure
from evenbench.envs import Environment
from evenbench.envs.catalog import Definition, definitions
from evenbench.records.loads import Service
from evenbench.records.plan import Contender
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.serving.check import check_method
from evenbench.shapes.serving.metrics import services_of
from evenbench.shapes.serving.server import running_server
from evenbench.shapes.serving.weights import prepare_weights
from evenbench.util.redaction import redactor
from evenbench.workloads import ServiceWorkload, workload_of_kind


class ServingRounds(Rounds):
    #: Of the round that is running, from which all its contenders' prompts are drawn.
    _seed = 0

    @property
    def workload(self) -> ServiceWorkload:
        return workload_of_kind(self.comparison, ServiceWorkload)

    def prepare(self, contender: Contender, environment: Environment | None) -> None:
        if contender.use and not contender.command and environment:
            prepare_weights(self.context, self.workload, contender, environment)

    def run_round(self) -> bool:
        """Run a new round with fresh prompts.

        One that was interrupted is left open, since a server may have cached its prompts.
        """
        rules = self.rules()
        if rules.rounds:
            # Not the trials' whole time: the first round also holds the checks.
            last = services_of(list(rules.rounds[-1].values()))
            last_s = sum((service.startup_s or 0) + sum(load.seconds for load in service.loads) for service in last)
            if last_s > self.budget_left_s():
                return False
        self._seed = secrets.randbits(31)
        self.run_each(max((trial.round + 1 for trial in rules.index.trials if trial.kind == "full"), default=0))
        return True

    def run_contender(self, contender: Contender, number: int) -> None:
        context = self.context
        trial = context.new_trial(contender, "full", number, self._seed)
        trial.service = Service()
        methods = self._check_methods(contender)
        with context.recording([trial], has_own_cores=not contender.is_endpoint), noting_failure(trial):
            started = time.monotonic()
            with running_server(context, contender, trial, self.title_of(contender, number)) as server:
                params = params_for(contender, self.workload.family)
                self.workload.visit(server, params, trial, "outputs" in methods, "quality" in methods)
            trial.wall_s = time.monotonic() - started
            if contender.use and not contender.command and trial.log:
                log = (context.run.path / trial.log).read_text("utf-8")
                trial.notes += _notes_on(definitions()[contender.use], log)

    def _check_methods(self, contender: Contender) -> set[str]:
        """Name the checks that its trial must leave evidence for."""
        contenders = [other for other in self.comparison.contenders if not other.skip]
        has_rivals = len(contenders) > 1 or self.plan.has_peers
        if not has_rivals or self.context.index.of(contender, "full"):  # Answers don't change from round to round.
            return set()
        return {check_method(other) for other in contenders}


def params_for(contender: Contender, family: str) -> dict[str, Any]:
    """Return its settings, with each `auto` settled that its engine's options decide."""
    params = dict(redactor.restored(contender).params)
    adapter = definitions()[contender.use].families.get(family) if contender.use else None
    by_option = adapter.auto_with if adapter else {}
    for option, settings in by_option.items():
        if contender.options.get(option):
            params |= {key: value for key, value in settings.items() if params[key] == "auto"}
    return params


def _notes_on(engine: Definition, log: str) -> list[str]:
    notes = [note for pattern, note in engine.log_notes.items() if re.search(pattern, log)]
    if engine.unverified:
        notes.append("was started with flags that evenbench's makers have not run on a GPU")
    return notes
