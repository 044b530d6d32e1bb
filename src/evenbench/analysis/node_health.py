"""Each machine's health over a whole run, from the readings around its trials."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from evenbench.analysis.rows import ResultRow
from evenbench.records.health import GpuLoad, Health
from evenbench.records.trials import Trial


def health_by_site(rows: Iterable[ResultRow]) -> dict[str, Health]:
    """Return each site's first reading, its last, and all that was seen between them."""
    trials: dict[str, list[Trial]] = defaultdict(list)
    for row in rows:
        if row.node or not (row.site and row.site.cluster):  # A job on all nodes reads only its first.
            trials[row.result.site] += [trial for trial in row.trials if trial.health]
    return {site: _over_all(of_site) for site, of_site in trials.items() if of_site}


def growth(before: int | None, after: int | None) -> int:
    """Return how much a counter grew, or 0 if that is not known."""
    return 0 if before is None or after is None else max(0, after - before)


def _over_all(trials: list[Trial]) -> Health:
    readings = [trial.health for trial in sorted(trials, key=lambda trial: trial.started) if trial.health]
    loads: dict[str, list[GpuLoad]] = defaultdict(list)
    for reading in readings:
        for load in reading.during:
            loads[load.address].append(load)
    return Health(
        before=readings[0].before,
        during=list(map(_joined, loads.values())),
        after=readings[-1].after,
        saw_xids=all(reading.saw_xids for reading in readings),
    )


def _joined(loads: list[GpuLoad]) -> GpuLoad:
    """Keep every Xid, and the highest of each reading. For throttling that is the longest in any one trial."""
    throttled_s: dict[str, float] = {}
    for load in loads:
        for cause, seconds in load.throttled_s.items():
            throttled_s[cause] = max(seconds, throttled_s.get(cause, 0))
    return GpuLoad(
        address=loads[0].address,
        xids=sorted({xid for load in loads for xid in load.xids}),
        hottest_c=max((load.hottest_c for load in loads if load.hottest_c), default=None),
        throttled_s=throttled_s,
        pcie_generation=max((load.pcie_generation for load in loads if load.pcie_generation), default=None),
        pcie_lanes=max((load.pcie_lanes for load in loads if load.pcie_lanes), default=None),
    )
