"""How servers are measured, checked, ranked and gated."""

from __future__ import annotations

from functools import partial

from evenbench.analysis.rows import ResultRow
from evenbench.analysis.rules import ResultsByName, Rules
from evenbench.check.quality import check_quality
from evenbench.records.checks import Check
from evenbench.records.plan import Contender
from evenbench.records.results import Metric, Result
from evenbench.records.trials import Trial
from evenbench.shapes.serving.check import MOST_FAILED, ServerTrials, check_server, choose_baseline, compare_answers
from evenbench.shapes.serving.metrics import figures_of, primary_metric, server_metrics, services_of
from evenbench.shapes.serving.warnings import is_client_bound, server_warnings

ESTIMATED = "gave no token counts, so TPOT and tokens a second are estimates from its chunks or its text"


class ServingRules(Rules):
    """Rank on capacity, throughput or latency, and check by token counts and greedy answers."""

    gates_wall_time = False

    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        services = services_of(full)
        result.primary_metric = primary_metric(services[0])
        result.metrics = server_metrics(full)
        # Only its first trial is graded, which may be of a round that an interruption left open.
        if graded := [trial for trial in self.index.of(contender, "full") if trial.grades]:
            result.metrics[self.comparison.quality_metric] = Metric(value=graded[0].grades[-1].quality)
        kept_the_limits = {service.capacity is not None for service in services}
        if services[0].search and len(kept_the_limits) == 1:
            result.reached_target = kept_the_limits.pop()
        result.facts = result.facts | {"dialect": services[0].dialect}
        if any(service.headline.estimated for service in services):
            result.notes = [*result.notes, ESTIMATED]
        result.warnings = server_warnings(full)

    def baseline(self, working: list[Contender]) -> Contender:
        return choose_baseline([self.trials_of(contender) for contender in working]).contender

    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        standard = self.trials_of(baseline)
        server = self.trials_of(contender)
        by_quality = partial(
            check_quality, self.comparison, baseline.name, standard.trials, results[baseline.name], results[server.name]
        )
        check = check_server(self.comparison, standard, server, by_quality)
        if check.cause != "outputs":
            return check
        others = [self.trials_of(other) for other in self.active_contenders if other not in (baseline, contender)]
        allies = [other.name for other in others if compare_answers(server, other).status == "same"]
        if allies and not any(compare_answers(standard, other).status == "same" for other in others):
            check.hint = f"{check.hint} It agrees with {allies[0]}, so {baseline.name} may be the odd one out."
        return check

    def check_across_runs(self, baseline: ResultRow, row: ResultRow) -> Check:
        assert baseline.contender and row.contender
        return check_server(
            self.comparison,
            ServerTrials(baseline.label, baseline.contender, baseline.full),
            ServerTrials(row.label, row.contender, row.full),
            partial(check_quality, self.comparison, baseline.label, baseline.full, baseline.result, row.result),
        )

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        services = services_of(trials)
        values = [figures_of(service).get(metric or "", 0.0) for service in services]
        if not metric or not all(values) or any(map(is_client_bound, services)):
            return []
        return [1 / value for value in values] if self.comparison.metric(metric).better == "higher" else values

    def paid_times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        services = services_of(trials)
        return self.times(contender, trials, services[0].headline.throughput_metric) if services else []

    def margin(self, asked: float) -> float:
        """Widen the margin to a search's resolution: equal capacities can come out a step apart in every round."""
        searches = [service.search for service in services_of(self.index.trials) if service.search]
        return max([asked, *(search.resolution for search in searches)])

    def regressions(self, old: ResultRow, new: ResultRow) -> list[str]:
        found = []
        if _failed_share(new) > _failed_share(old) + MOST_FAILED:
            found.append(f"{_failed_share(new):.1%} of its requests now fail, against {_failed_share(old):.1%}")
        if new.missed_the_limits and old.result.reached_target:
            found.append("it now keeps the limits at no rate")
        return found

    def trials_of(self, contender: Contender) -> ServerTrials:
        return ServerTrials(contender.name, contender, self.index.of(contender, "full"))


def _failed_share(row: ResultRow) -> float:
    failed = row.value("requests_failed") or 0
    return failed / max(1, failed + (row.value("requests_ok") or 0))
