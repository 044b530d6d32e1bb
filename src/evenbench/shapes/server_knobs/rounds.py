"""The trials of a server's tune: a checked one for each variant, and then the rounds that the search asks for."""

from __future__ import annotations

from pathlib import Path

from evenbench.analysis.tuning import Standing
from evenbench.records.plan import Contender
from evenbench.shapes.server_knobs.variants import next_variants
from evenbench.shapes.serving.metrics import services_of
from evenbench.shapes.serving.rounds import ServingRounds, seconds_of


class ServerKnobRounds(ServingRounds):
    def before_rounds(self) -> None:
        for contender in self.rules().active_contenders:
            if not self.context.index.of(contender, "full"):
                self.run_fresh_prompts([contender])
                self._say_how_it_did(contender)

    def run_round_within(self, contenders: list[Contender], seconds: float, is_fresh: bool = False) -> None:
        """The study sets the length of a load, and every round starts its servers anew."""
        self.run_fresh_prompts(contenders)

    def start_s(self, contender: Contender) -> float:
        return sum(map(seconds_of, services_of(self.context.index.of(contender, "full")[:1])))

    def check_methods(self, contender: Contender) -> set[str]:
        return set() if self.context.index.of(contender, "full") else {"outputs"}

    def next_variants(self, standings: list[Standing]) -> list[Contender]:
        return next_variants(standings)

    def hand_over(self, contender: Contender, folder: Path) -> list[str]:
        command = self.context.index.of(contender, "full")[0].facts.get("command")
        return ["# `model` is the path of its weights.", command] if command else []

    def _say_how_it_did(self, contender: Contender) -> None:
        for service in services_of(self.context.index.of(contender, "full")):
            name = service.headline.throughput_metric
            rate = self.comparison.metric(name).show_with_unit(service.headline.figures.get(name, 0))
            self.context.progress.line(f"{self.comparison.title}: {contender.name}: {rate}")
