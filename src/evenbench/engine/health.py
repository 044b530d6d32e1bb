"""Record the machine's health around the trials of a workload that tests it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from evenbench.records.health import Health
from evenbench.records.plan import Comparison
from evenbench.records.trials import Trial
from evenbench.system.health import HealthWatch
from evenbench.workloads import workloads


@contextmanager
def recording_health(comparison: Comparison, trials: list[Trial]) -> Iterator[None]:
    if not comparison.use or not workloads()[comparison.use].tests_hardware:
        yield
        return
    watch = HealthWatch()
    try:
        yield
    finally:
        health = watch.stop()
    for trial in trials:
        # The same readings from every round of every node would be most of a large run.
        if health and (trial.kind == "full" or trial.failure or _has_news(health)):
            trial.health = health


def _has_news(health: Health) -> bool:
    was_slowed = any(load.throttled_s.keys() - {"power cap"} for load in health.during)
    return health.before != health.after or was_slowed or any(load.xids for load in health.during)
