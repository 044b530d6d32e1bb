"""How a server's variants are judged."""

from __future__ import annotations

from functools import partial

from evenbench.analysis.rules import ResultsByName
from evenbench.records.checks import Check
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.shapes.serving.check import MOST_FAILED, check_server, compare_answers
from evenbench.shapes.serving.metrics import services_of
from evenbench.shapes.serving.rules import ServingRules
from evenbench.shapes.serving.warnings import missed_limit


class ServerKnobRules(ServingRules):
    def round_trials(self, contender: Contender) -> list[Trial]:
        """Variants are screened minutes apart, so their first trials make no round."""
        return [trial for trial in super().round_trials(contender) if trial.entrants]

    def baseline(self, working: list[Contender]) -> Contender:
        return working[0]

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        """All have the same weights, so their answers are compared even if those are quantised."""
        pair = self.trials_of(baseline), self.trials_of(contender)
        return check_server(self.comparison, *pair, partial(compare_answers, *pair))

    def why_not_recommended(self, contender: Contender) -> str | None:
        server = self.trials_of(contender)
        if server.failed_share > MOST_FAILED:
            return f"failed {server.failed_share:.1%} of its requests"
        if any(service.search and not service.capacity for service in services_of(server.trials)):
            return "keeps the limits at no rate"
        return missed_limit(server.trials)
