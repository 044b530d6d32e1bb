"""Run a trial's meters, as seldom as keeps their sampling cheap."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from evenbench.engine.meters import Meter
from evenbench.engine.processes import TrialProcesses
from evenbench.records.trials import Usage
from evenbench.system.process.tree import ProcessTree

#: The part of one core that sampling may take.
DUTY = 0.02
SHORTEST_INTERVAL_S = 0.01
LONGEST_INTERVAL_S = 1.0


class Sampler:
    def __init__(self, meters: list[Meter], tree: ProcessTree) -> None:
        self._meters = meters
        self.processes = TrialProcesses(tree)
        self.next_sample = time.monotonic() + SHORTEST_INTERVAL_S

    def sample(self) -> None:
        # CPU time, since being descheduled on a busy machine is no reason to look less often.
        started = time.thread_time()
        self.processes.refresh()
        for meter in self._meters:
            if not meter.paces_itself:
                meter.sample(self.processes)
        interval = min(max(SHORTEST_INTERVAL_S, (time.thread_time() - started) / DUTY), LONGEST_INTERVAL_S)
        for meter in self._meters:
            if meter.paces_itself:
                meter.sample(self.processes)
        self.next_sample = time.monotonic() + interval

    @contextmanager
    def leaving_out(self) -> Iterator[None]:
        """Leave out the work that the trial does for the harness meanwhile, such as predicting for a grade."""
        with ExitStack() as stack:
            for meter in self._meters:
                stack.enter_context(meter.leaving_out(self.processes))
            yield

    def usage(self) -> Usage:
        readings = {name: value for meter in self._meters for name, value in meter.readings(self.processes).items()}
        return Usage(**readings)
