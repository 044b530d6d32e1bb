"""What taking turns needs: stopping the others, waiting out a busy neighbour, and one core for lone threads."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from evenbench.engine.context import noting_failure
from evenbench.engine.disturbance import idle_shares
from evenbench.engine.running_trial import RunningTrial
from evenbench.system import machine

#: How long the cores are watched at a time, and by how many cores that reading may be off.
WATCH_S = 0.06
SPARE_CORES = 0.35
PATIENCE_S = 10.0


@contextmanager
def stopped_after(running: RunningTrial) -> Iterator[None]:
    """Let one contender run, and then stop it, or end it if it has failed."""
    with noting_failure(running.trial):
        running.tree.resume()
        yield
        running.tree.stop()
    if running.trial.failure:
        running.tree.close()


def alive(trials: Iterable[RunningTrial]) -> list[RunningTrial]:
    return [running for running in trials if not running.trial.failure]


class Calm:
    """Wait while other programs have the cores, so that no steps are spent on turns that would be left out."""

    def __init__(self, deadline: float, patience_s: float = PATIENCE_S) -> None:
        self._deadline = deadline
        self._patience_s = patience_s
        self._cores = machine.usable_cores()
        #: True once a wait was in vain. There are no more then.
        self.has_given_up = False
        self.idlest_core: int | None = None

    def has_room_for(self, cores: float) -> bool:
        """Watch the machine, while no contender runs."""
        idle = idle_shares(self._cores, WATCH_S)
        self.idlest_core = max(idle, key=idle.__getitem__, default=None)
        spare = max(SPARE_CORES, 0.05 * len(idle))
        return sum(idle.values()) >= min(cores, len(idle)) - spare

    def wait_for(self, cores: float) -> None:
        until = min(self._deadline, time.monotonic() + self._patience_s)
        while not self.has_given_up and not self.has_room_for(cores):
            self.has_given_up = time.monotonic() > until


def share_core(trials: list[RunningTrial], core: int) -> None:
    """Put contenders of one thread each on one core, since cores differ in speed from moment to moment."""
    for running in trials:
        if running.core_use and running.core_use.threads:
            with suppress(OSError):
                os.sched_setaffinity(running.core_use.threads[0], [core])
