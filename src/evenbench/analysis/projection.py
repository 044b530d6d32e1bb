"""What a measured job would achieve on more nodes, which fail more often."""

from __future__ import annotations

from dataclasses import dataclass

from evenbench.analysis.goodput import Recovery
from evenbench.analysis.pretraining import timelines_of
from evenbench.analysis.runs import Analysis
from evenbench.errors import InputError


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


def projections(findings: Analysis, nodes: int, node_mtbf_s: float) -> list[Projection]:
    found, mtbf_s = [], node_mtbf_s / nodes
    for section in findings.sections:
        for entry in section.ranked:
            if recovery := Recovery.of(timelines_of(entry.full)):
                best, rate = recovery.at_best_interval(mtbf_s), entry.value("tokens_per_s") or 0
                goodput = best.goodput(mtbf_s)
                cost = entry.price.usd(1e9 / rate / goodput) if entry.price and rate * goodput > 1e-100 else None
                name = f"{entry.label}, {section.summary.title}" if findings.sections[1:] else entry.label
                interval = best.interval_steps * best.step_s, best.interval_steps
                found.append(Projection(name, section.summary.id, recovery.goodput(mtbf_s), goodput, *interval, cost))
    if not found:
        raise InputError(
            "a projection needs a measured save and restart. Run llm-pretrain with `checkpoint_every` and `faults`."
        )
    return found
