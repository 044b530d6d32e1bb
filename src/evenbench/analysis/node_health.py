"""Each machine's health over a whole run, from the readings around its trials."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from evenbench.analysis.rows import ResultRow
from evenbench.records.health import GpuLoad, Health, NodeState
from evenbench.records.trials import Trial


def health_by_site(rows: Iterable[ResultRow]) -> dict[str, list[Health]]:
    """Return each site's first reading, its last, and all that was seen between them.

    A site has several of those if a later launch was given other devices.
    """
    trials: dict[str, list[Trial]] = defaultdict(list)
    for row in rows:
        if row.node or not (row.site and row.site.cluster):  # A job on all nodes reads only its first.
            trials[row.result.site] += [trial for trial in row.trials if trial.health]
    return {site: list(map(_over_all, _by_devices(of_site))) for site, of_site in trials.items() if of_site}


def growth(before: int | None, after: int | None) -> int:
    """Return how much a counter grew, or 0 if that is not known."""
    return 0 if before is None or after is None else max(0, after - before)


def _by_devices(trials: list[Trial]) -> list[list[Health]]:
    """Split the readings where a new device appears. One that only vanishes, even between trials, is a fault."""
    readings = [trial.health for trial in sorted(trials, key=lambda trial: trial.started) if trial.health]
    groups: list[list[Health]] = []
    for reading in readings:
        if groups and _names_in(reading.before) <= _names_in(groups[-1][0].before):
            groups[-1].append(reading)
        else:
            groups.append([reading])
    return groups


def _names_in(state: NodeState) -> set[str]:
    serials = {gpu.serial for gpu in state.gpus if gpu.serial}
    return serials | {gpu.address for gpu in state.gpus} | {port.name for port in state.ports}


def _over_all(readings: list[Health]) -> Health:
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
