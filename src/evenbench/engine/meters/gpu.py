"""GPU memory, utilisation and energy, of the devices on which a trial works."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from evenbench.engine.meters import Meter
from evenbench.engine.processes import TrialProcesses
from evenbench.system.nvml import LEAST_CONTEXT_BYTES, Gpu

#: NVML's energy counter is too coarse for anything shorter.
MIN_ENERGY_SECONDS = 2.0
#: A GPU with less than this share of the busiest one's utilisation only holds an idle context.
IDLE_SHARE = 0.05


@dataclass
class Watched:
    """What was seen of one GPU."""

    gpu: Gpu
    used_before: int | None
    pids_before: set[int]
    energy_before: float | None
    #: True if another program works on it.
    is_shared: bool
    held: list[int] = field(default_factory=list)
    utilizations: list[float] = field(default_factory=list)
    #: True if NVML has shown a kernel of the trial's on it.
    has_worked: bool = False

    @property
    def peak_bytes(self) -> int:
        return max(self.held, default=0)

    @property
    def utilization(self) -> float:
        return statistics.fmean(self.utilizations) if self.utilizations else 0.0

    def grown_bytes(self, by_process: dict[int, int]) -> int:
        if by_process and by_process.keys() <= self.pids_before:
            return 0  # Only those that were there before us.
        now = self.gpu.used_bytes()
        return 0 if self.used_before is None or now is None else max(0, now - self.used_before)

    def energy_j(self) -> float | None:
        now = self.gpu.energy_j()
        return None if self.energy_before is None or now is None else now - self.energy_before


class GpuMeter(Meter):
    def __init__(self, gpus: list[Gpu], memory_limit_bytes: int) -> None:
        super().__init__(gpus, memory_limit_bytes)
        self._watched = [
            Watched(gpu, gpu.used_bytes(), set(gpu.bytes_by_process()), gpu.energy_j(), gpu.is_busy()) for gpu in gpus
        ]
        self._sampled_at = time.time()
        #: All that the trial has had, since NVML still lists one that has just ended.
        self._pids: set[int] = set()
        #: False in a container, where NVML gives the host's ids or none.
        self._sees_pids = False

    def sample(self, processes: TrialProcesses) -> None:
        self._pids |= {process.pid for process in processes.current}
        listed = [each.gpu.bytes_by_process() for each in self._watched]
        if not self._sees_pids and any(self._pids & by_process.keys() for by_process in listed):
            self._sees_pids = True
            for each in self._watched:  # What grew so far was not the trial's.
                each.held, each.utilizations = [], []
        since, self._sampled_at = self._sampled_at, time.time()
        for each, by_process in zip(self._watched, listed, strict=True):
            if self._sees_pids:
                each.held.append(sum(size for pid, size in by_process.items() if pid in self._pids))
                self._look_for_others(each, by_process, since)
            else:
                each.held.append(each.grown_bytes(by_process))
            utilization = each.gpu.utilization() if each.peak_bytes else None
            if utilization is not None:
                each.utilizations.append(utilization)

    @contextmanager
    def leaving_out(self, processes: TrialProcesses) -> Iterator[None]:
        earlier = [each.gpu.energy_j() for each in self._watched]
        yield
        for each, before in zip(self._watched, earlier, strict=True):
            now = each.gpu.energy_j()
            if before is not None and now is not None and each.energy_before is not None:
                each.energy_before += now - before

    def readings(self, processes: TrialProcesses) -> dict[str, Any]:
        used = self._in_use()
        peak_bytes = max(map(sum, zip(*(each.held for each in used), strict=True)), default=0)
        readings = {"peak_gpu_memory_bytes": peak_bytes or None, "gpu_utilization": None, "energy_j": None}
        if shared := sum(each.is_shared for each in used):  # Both counters are the whole device's.
            return readings | {"shared_gpus": shared}
        utilizations = [each.utilization for each in used if each.utilizations]
        energies = [each.energy_j() for each in used]
        is_long_enough = time.monotonic() - processes.tree.started >= MIN_ENERGY_SECONDS
        has_energy = is_long_enough and None not in energies
        return readings | {
            "gpu_utilization": statistics.fmean(utilizations) if utilizations else None,
            "energy_j": (sum(filter(None, energies)) or None) if has_energy else None,
        }

    def _look_for_others(self, each: Watched, by_process: dict[int, int], since: float) -> None:
        others = by_process.keys() - self._pids
        if not others:
            return
        working = each.gpu.working_processes(since)
        if working is None:  # Then any newcomer is taken to work.
            each.is_shared |= bool(others - each.pids_before)
        else:
            each.is_shared |= bool(working & others)
            each.has_worked |= bool(working & self._pids)

    def _in_use(self) -> list[Watched]:
        """Leave out the GPUs on which it only opened a context."""
        holding = [each for each in self._watched if each.peak_bytes]
        if not holding:
            return []
        fullest = max(holding, key=lambda each: each.peak_bytes)
        busiest = max((each.utilization for each in holding if not each.is_shared), default=0)

        def is_used(each: Watched) -> bool:
            if each.has_worked or each.peak_bytes > LEAST_CONTEXT_BYTES:
                return True
            return not each.is_shared and each.utilization > IDLE_SHARE * busiest

        return [each for each in holding if is_used(each)] or [fullest]


METER = GpuMeter
