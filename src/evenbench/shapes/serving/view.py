"""How servers are presented."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from evenbench.analysis.cost import COST_OF
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.checks import Check
from evenbench.records.metrics import LATENCIES, SERVER_GAUGES, metered
from evenbench.records.results import RankBy
from evenbench.records.trials import Trial
from evenbench.report.cells import Column, columns, filled, metric_grid
from evenbench.report.charts import spread
from evenbench.report.svg import Chart
from evenbench.report.view import Flat, Titled, View
from evenbench.shapes.serving.charts import search_curves, swept_curves
from evenbench.shapes.serving.metrics import CAPACITY, services_of
from evenbench.shapes.serving.tables import latency_table, search_table, turn_table
from evenbench.shapes.serving.words import (
    COUNTS,
    conversation_in_words,
    first_rounds,
    limits_in_words,
    load_in_words,
    name_of_load,
    prompts_in_words,
)
from evenbench.util.units import count_of, format_rate, format_seconds, format_usd

RATES = (CAPACITY, "output_tokens_per_s", "texts_per_s", "requests_per_s", "good_requests_per_s")
OPTIONAL = ("requests_per_s", "good_requests_per_s", "requests_ok", "energy_per_output_token_j")

FEWEST_FOR_P99 = 100


class ServingView(View):
    goal = "kept the limits"
    first_result_title = "to first reply"

    def columns(self) -> list[Column]:
        names = [*RATES, "requests_ok", "requests_failed", "startup_s", *metered("peak"), "energy_per_output_token_j"]
        return columns(*names, "accuracy", optional=OPTIONAL) + self.declared_columns()

    def shows_verdicts(self) -> bool:
        return len(self.ranking.rows) > 1

    def tables(self) -> Iterator[Titled]:
        if latencies := latency_table(self.ranking):
            yield "Latency", latencies
        if turns := turn_table(self.ranking):
            yield "Conversations", turns
        if gauges := filled(columns(*SERVER_GAUGES), self.ranking.finished):
            yield "The server's own gauges", metric_grid("by its /metrics", gauges, self.ranking.finished)
        if searches := search_table(self.ranking):
            yield "Capacity search", searches

    def samples(self, trial: Trial) -> Iterator[Flat]:
        loads = trial.service.loads if trial.service else []
        for load in loads:
            part = name_of_load(load)
            for name, value in load.figures.items():
                yield {"metric": name, "part": part, "value": value}
            for turn in load.by_turn:
                for name, value in turn.figures.items():
                    yield {"metric": name, "part": f"{part}, turn {turn.number}", "value": value}
            for request in load.samples:
                figures = request.model_dump(exclude={"at_s", "failure"}) | {"failed": 1 if request.failure else None}
                for name, figure in figures.items():
                    yield {"metric": name, "part": part, "at_s": request.at_s, "value": figure}

    def charts(self, rank_by: RankBy) -> Iterator[Chart | None]:
        yield from search_curves(self.ranking)
        yield from super().charts(rank_by)

    def spread_chart(self) -> Chart | None:
        return spread(self.ranking, _sampled_latencies, "Latency", "sampled requests")

    @staticmethod
    def sweep_charts(rankings: Sequence[Ranking]) -> Iterable[Chart]:
        return swept_curves(rankings)

    def lone_outcome(self) -> str | None:
        ranked = self.ranking.ranked
        in_the_race = [row for row in ranked if not row.missed_the_limits]
        if not ranked or len(in_the_race) > 1:
            return None
        if len(ranked) == 1:
            rest = " No other can be ranked, so there is no winner." if len(self.ranking.rows) > 1 else ""
            return f"{ranked[0].label} {self.achievement(ranked[0])}.{rest}"
        if in_the_race:
            return f"Only {in_the_race[0].label} {self.achievement(in_the_race[0])}."
        return "No server keeps the limits at any rate."

    def achievement(self, row: ResultRow) -> str | None:
        if not (services := services_of(row.full)):
            return None
        service = services[0]
        throughput = service.headline.throughput_metric
        noun, full_noun = COUNTS[throughput]
        cost = row.value(COST_OF[throughput])
        paid = f", for {format_usd(cost)} per million {full_noun}" if cost else ""
        if service.search:
            keeps = f"keeps {limits_in_words(service)}"
            if capacity := row.value(CAPACITY):
                return f"{keeps} up to {format_rate(capacity)} requests a second{paid}"
            return f"{keeps} at no rate" if row.missed_the_limits else f"{keeps} at no rate in some rounds"
        wait = "ttft" if row.value("ttft_p50_s") else "latency"
        median = format_seconds(row.value(f"{wait}_p50_s") or 0)
        speed = f"{'takes' if noun == 'texts' else 'makes'} {format_rate(row.value(throughput) or 0)} {noun} a second"
        return f"{speed} under {load_in_words(service.headline)}, with a median {LATENCIES[wait]} of {median}{paid}"

    def speed_word(self) -> str:
        primary = self.ranking.metric(self.ranking.ranked[0].result.primary_metric or "")
        return primary.phrase if primary.better == "higher" else "speed"

    def method(self, rounds: str) -> str:
        if not (servers := first_rounds(self.ranking)):
            return rounds
        first_row, first = servers[0]
        work = first_row.result.work
        prompts = prompts_in_words(work, first.headline) + conversation_in_words(work)
        kind = f"{'Streamed' if work.get('stream') else 'Whole'} {work.get('endpoint')} requests"
        if work.get("texts"):
            kind = f"Requests to /{work['endpoint']}"
        text = f"{rounds} {kind}, {prompts}"
        if first.search:
            text += f". Figures are at each one's capacity, found to within {first.search.resolution:.0%}."
        else:
            most_open = max(int(row.value("most_concurrent_requests") or 0) for row, _ in servers)
            processes = max(service.headline.generator.processes for _, service in servers)
            text += f", {name_of_load(first.headline)}; {most_open:,} were open at most, from "
            text += "1 process." if processes == 1 else f"{processes} processes."
        fewest = min(int(row.value("requests_ok") or 0) for row, _ in servers)
        if 0 < fewest < FEWEST_FOR_P99:
            text += f" With only {count_of(fewest, 'request')}, p99 is just about the slowest one."
        if any(row.contender and row.contender.is_endpoint for row, _ in servers):
            text += " The machine named is the client's; an endpoint's own is unknown."
        return text

    def error_against_limit(self, check: Check, worst_error: float) -> str:
        if check.by == "outputs" and any(service.scores for _, service in first_rounds(self.ranking)):
            return f"they are off by {worst_error:.1%} of their spread, limit {check.tolerance or 0:.0%}"
        if check.by == "outputs":
            return f"they part at {worst_error:.1%} of tokens, limit {check.tolerance or 0:.1%}"
        return super().error_against_limit(check, worst_error)


def _sampled_latencies(row: ResultRow) -> list[float]:
    requests = [request for service in services_of(row.full) for request in service.headline.samples]
    return [request.latency_s for request in requests if request.latency_s]
