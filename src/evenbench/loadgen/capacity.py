"""The search for the highest rate at which a server keeps its limits."""

from __future__ import annotations

import math
from collections.abc import Callable

from evenbench.records.loads import Load

#: The closed loops' concurrency grows by this factor, for as long as throughput gains this much.
GROWTH, GAIN = 4, 1.2
MOST_CONCURRENCY = 4096
SHORTEST_LOOP_S = 2.0
FIRST_SHARE = 0.7
#: A server that is busy for less of the time than this has no queue to lose.
IDLE = 0.1


def search(
    closed: Callable[[int, int], Load], at_rate: Callable[[float], Load], percentile: float, resolution: float
) -> None:
    """Run the loads from which the capacity follows: `closed` takes a concurrency and a count.

    A short load above a server's throughput can keep any limits, as its queue has no time to grow. So closed loops
    first find that throughput, and no higher rate is tried.
    """
    alone = closed(1, 4)
    if not alone.keeps_limits(50):
        return
    ceiling = alone.figures["requests_per_s"]
    concurrency = GROWTH
    while concurrency <= MOST_CONCURRENCY:
        load = closed(concurrency, max(2 * concurrency, round(SHORTEST_LOOP_S * ceiling)))
        before = ceiling
        ceiling = max(ceiling, load.figures["requests_per_s"])
        if ceiling < GAIN * before or load.failed:
            break
        concurrency *= GROWTH

    # Bisect between the highest rate that kept the limits and the lowest that broke them.
    kept: float | None = None
    broken = ceiling
    rate = FIRST_SHARE * ceiling
    while kept is None or broken > (1 + resolution) * kept:
        if at_rate(rate).keeps_limits(percentile):
            kept = rate
        elif kept is None and rate <= IDLE * alone.figures["requests_per_s"]:
            return
        else:
            broken = rate
        rate = math.sqrt(kept * broken) if kept else rate / 2
