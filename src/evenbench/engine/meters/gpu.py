"""GPU memory, utilisation and energy of a process tree that has the devices to itself."""

from __future__ import annotations

import statistics

from evenbench.system.nvml import Gpu

#: NVML's energy counter is too coarse for anything shorter.
MIN_ENERGY_SECONDS = 2.0


class GpuMeter:
    def __init__(self, gpus: list[Gpu]) -> None:
        self._gpus = gpus
        self._used_before = [gpu.used_bytes() for gpu in gpus]
        self._pids_before = {pid for gpu in gpus for pid in gpu.bytes_by_process()}
        self._energy_before = self.energies()
        self._in_use: set[int] = set()
        self._utilizations: list[float] = []
        self.peak_bytes: int | None = None

    def sample(self, pids: set[int]) -> None:
        held = {index: self._held(index, pids) for index in range(len(self._gpus))}
        self._in_use |= {index for index, size in held.items() if size}
        if total := sum(held.values()):
            self.peak_bytes = max(self.peak_bytes or 0, total)
        rates = [rate for index in self._in_use if (rate := self._gpus[index].utilization()) is not None]
        if rates:
            self._utilizations.append(statistics.fmean(rates))

    def energies(self) -> list[float | None]:
        return [gpu.energy_j() for gpu in self._gpus]

    def leave_out_since(self, earlier: list[float | None]) -> None:
        for index, (before, now) in enumerate(zip(earlier, self.energies(), strict=True)):
            if before is not None and now is not None and (start := self._energy_before[index]) is not None:
                self._energy_before[index] = start + now - before

    def energy_j(self, seconds: float) -> float | None:
        now, total = self.energies(), 0.0
        for index in self._in_use:
            first, last = self._energy_before[index], now[index]
            if first is None or last is None:
                return None
            total += last - first
        return total if total > 0 and seconds >= MIN_ENERGY_SECONDS else None

    @property
    def utilization(self) -> float | None:
        return statistics.fmean(self._utilizations) if self._utilizations else None

    def _held(self, index: int, pids: set[int]) -> int:
        by_process = self._gpus[index].bytes_by_process()
        if own := sum(size for pid, size in by_process.items() if pid in pids):
            return own
        if by_process and by_process.keys() <= self._pids_before:
            return 0  # Only those that were there before us.
        # In a container NVML gives the host's ids, or none, so the device's growth stands in.
        before, now = self._used_before[index], self._gpus[index].used_bytes()
        return 0 if before is None or now is None else max(0, now - before)
