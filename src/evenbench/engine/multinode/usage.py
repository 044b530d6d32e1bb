"""What a trial took of all its nodes together."""

from __future__ import annotations

from statistics import fmean
from typing import Any

from evenbench.records.metrics import metered
from evenbench.records.trials import Usage


def joint_usage(usages: list[Usage], was_graded: bool) -> Usage:
    """Add up the nodes' totals and peaks, and average their means. A figure that one node lacks is not known.

    Only the first node can leave the work of grading out, so a graded trial has no totals.
    """
    joint: dict[str, Any] = usages[0].model_dump(include={"helpers_cpu_s", "processes"})
    for name in [*metered("peak"), *metered("mean"), *([] if was_graded else metered("total"))]:
        of_nodes = [usage.reading(name) for usage in usages]
        readings = [reading for reading in of_nodes if reading is not None]
        if len(readings) == len(usages):
            joint[name] = fmean(readings) if name in metered("mean") else sum(readings)
    if shared_gpus := sum(usage.reading("shared_gpus") or 0 for usage in usages):
        joint["shared_gpus"] = shared_gpus
    return Usage(**joint)
