"""The processor time of a trial's processes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from evenbench.engine.meters import Meter
from evenbench.engine.processes import TrialProcesses


class CpuMeter(Meter):
    _left_out_s = 0.0

    @contextmanager
    def leaving_out(self, processes: TrialProcesses) -> Iterator[None]:
        before_s = processes.tree.cpu_seconds()
        yield
        self._left_out_s += max(0.0, processes.tree.cpu_seconds() - before_s)

    def readings(self, processes: TrialProcesses) -> dict[str, Any]:
        ending = processes.tree.exit
        cpu_s = max(0.0, ending.cpu_s - self._left_out_s) + processes.external_cpu_s if ending else None
        return {"cpu_s": cpu_s, "helpers_cpu_s": processes.external_cpu_s or None}


METER = CpuMeter
