"""The length of job below which start-up and compilation change the winner."""

from __future__ import annotations

import math

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.results import BreakEven
from evenbench.shapes.steps.metrics import loops_of

#: A head start counts if it is at least this long, and this share of the fastest contender's start.
LEAST_HEAD_START_S = 0.25
LEAST_SHARE = 0.2


def break_even(ranking: Ranking) -> BreakEven | None:
    """Return the rival that stays ahead of the fastest contender for the most steps."""
    fastest = next((row for row in ranking.ranked if row.label == ranking.summary.best.get("fastest")), None)
    if not fastest or fastest.result.primary_metric == "samples_per_s":
        return None
    steps_ahead = {}
    for rival in ranking.ranked:
        head_start_s = _start_s(fastest) - _start_s(rival)
        gain_s = (rival.step_s or 0) - (fastest.step_s or 0)
        if gain_s > 0 and head_start_s > max(LEAST_HEAD_START_S, LEAST_SHARE * _start_s(fastest)):
            steps_ahead[rival.label] = math.ceil(head_start_s / gain_s)
    if not steps_ahead:
        return None
    name = max(steps_ahead, key=steps_ahead.__getitem__)
    loop = loops_of(fastest.full)[0]
    return BreakEven(
        contender=name, steps=steps_ahead[name], job_steps=loop.steps if fastest.finished else loop.total_steps
    )


def _start_s(row: ResultRow) -> float:
    return (row.value("startup_s") or 0) + (row.value("compile_s") or 0)
