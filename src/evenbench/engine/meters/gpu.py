"""GPU memory, utilisation and energy of a trial that has the devices to itself."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from evenbench.engine.meters import Meter
from evenbench.engine.processes import TrialProcesses
from evenbench.system.nvml import Gpu

#: NVML's energy counter is too coarse for anything shorter.
MIN_ENERGY_SECONDS = 2.0


class GpuMeter(Meter):
    def __init__(self, gpus: list[Gpu], memory_limit_bytes: int) -> None:
        super().__init__(gpus, memory_limit_bytes)
        self._used_before = [gpu.used_bytes() for gpu in gpus]
        self._pids_before = {pid for gpu in gpus for pid in gpu.bytes_by_process()}
        self._energy_before = self._energies()
        self._in_use: set[int] = set()
        self._utilizations: list[float] = []
        self._peak_bytes = 0

    def sample(self, processes: TrialProcesses) -> None:
        pids = {process.pid for process in processes.current}
        held = {index: self._held(index, pids) for index in range(len(self.gpus))}
        self._in_use |= {index for index, size in held.items() if size}
        self._peak_bytes = max(self._peak_bytes, sum(held.values()))
        utilizations = [self.gpus[index].utilization() for index in self._in_use]
        if known := [utilization for utilization in utilizations if utilization is not None]:
            self._utilizations.append(statistics.fmean(known))

    @contextmanager
    def leaving_out(self, processes: TrialProcesses) -> Iterator[None]:
        earlier = self._energies()
        yield
        for index, (before, now) in enumerate(zip(earlier, self._energies(), strict=True)):
            start = self._energy_before[index]
            if before is not None and now is not None and start is not None:
                self._energy_before[index] = start + now - before

    def readings(self, processes: TrialProcesses) -> dict[str, Any]:
        is_long_enough = time.monotonic() - processes.tree.started >= MIN_ENERGY_SECONDS
        return {
            "peak_gpu_memory_bytes": self._peak_bytes or None,
            "gpu_utilization": statistics.fmean(self._utilizations) if self._utilizations else None,
            "energy_j": self._energy_j() if is_long_enough else None,
        }

    def _energies(self) -> list[float | None]:
        return [gpu.energy_j() for gpu in self.gpus]

    def _energy_j(self) -> float | None:
        energies = self._energies()
        total = 0.0
        for index in self._in_use:
            first = self._energy_before[index]
            last = energies[index]
            if first is None or last is None:
                return None
            total += last - first
        return total if total > 0 else None

    def _held(self, index: int, pids: set[int]) -> int:
        by_process = self.gpus[index].bytes_by_process()
        if held := sum(size for pid, size in by_process.items() if pid in pids):
            return held
        if by_process and by_process.keys() <= self._pids_before:
            return 0  # Only those that were there before us.
        # In a container NVML gives the host's ids, or none, so the device's growth stands in.
        before = self._used_before[index]
        now = self.gpus[index].used_bytes()
        return 0 if before is None or now is None else max(0, now - before)


METER = GpuMeter
