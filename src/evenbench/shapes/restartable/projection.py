"""What a measured job would achieve on more nodes, which fail more often."""

from __future__ import annotations

from dataclasses import dataclass

from evenbench.analysis.runs import Analysis
from evenbench.errors import InputError
from evenbench.shapes.restartable.goodput import GoodputModel
from evenbench.shapes.restartable.metrics import timelines_of


@dataclass(frozen=True)
class Projection:
    contender: str
    comparison: str
    #: At the interval that was run, and at the best.
    goodput_fraction: float
    best_goodput_fraction: float
    best_interval_s: float
    best_interval_steps: int
    best_cost_per_billion_tokens_usd: float | None


def projections(analysis: Analysis, nodes: int, node_mtbf_s: float) -> list[Projection]:
    mtbf_s = node_mtbf_s / nodes
    found = []
    for ranking in analysis.rankings:
        for row in ranking.ranked:
            if not (model := GoodputModel.fit(timelines_of(row.full))):
                continue
            best = model.at_best_interval(mtbf_s)
            goodput = best.goodput(mtbf_s)
            rate = row.value("tokens_per_s") or 0
            cost = row.price.usd(1e9 / rate / goodput) if row.price and rate * goodput > 1e-100 else None
            projection = Projection(
                contender=f"{row.label}, {ranking.summary.title}" if len(analysis.rankings) > 1 else row.label,
                comparison=ranking.summary.id,
                goodput_fraction=model.goodput(mtbf_s),
                best_goodput_fraction=goodput,
                best_interval_s=best.interval_steps * best.step_s,
                best_interval_steps=best.interval_steps,
                best_cost_per_billion_tokens_usd=cost,
            )
            found.append(projection)
    if not found:
        raise InputError(
            "a projection needs a measured save and restart. Run llm-pretrain with `checkpoint_every` and `faults`."
        )
    return found
