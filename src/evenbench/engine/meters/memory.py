"""The peak memory of a process tree, with shared pages counted once."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

#: Reading shares walks the page tables, and may take this part of the time; more of it once the tree has grown.
SHARE_READING_DUTY, GROWING_DUTY, GROWTH = 0.04, 0.25, 1.03


class TreeMemory:
    def __init__(self) -> None:
        self.peak = 0
        self.current = 0
        self.most_processes = 1
        self._read_at = self._reading_s = 0.0
        self._most_read = 0

    def sample(self, processes: list[psutil.Process]) -> None:
        sizes = {process: size for process in processes if (size := _resident_and_peak(process))[0]}
        resident = [size[0] for size in sizes.values()]
        self.most_processes = max(self.most_processes, sum(size > 0.2 * max(resident) for size in resident))
        # The kernel's mark catches a spike between two samples, and the tree held at least that much.
        self.peak = max([self.peak, *(size[1] for size in sizes.values())])
        if sum(resident) - max(resident, default=0) < 0.01 * sum(resident) or not resident:
            self.current = sum(resident)
        elif self._is_due(sum(resident)):
            self._read_at, started = time.monotonic(), time.thread_time()
            shares = sum(map(_proportional, sizes))
            # A process that exits meanwhile hands its share to the others, which would count it twice.
            if all(_resident_and_peak(process)[0] >= 0.9 * size[0] for process, size in sizes.items()):
                self.current, self._most_read = max(shares, *resident), max(self._most_read, sum(resident))
            self._reading_s = time.thread_time() - started
        self.peak = max(self.peak, self.current)

    def _is_due(self, resident: int) -> bool:
        duty = GROWING_DUTY if resident > GROWTH * self._most_read else SHARE_READING_DUTY
        return time.monotonic() >= self._read_at + self._reading_s / duty


def _resident_and_peak(process: psutil.Process) -> tuple[int, int]:
    if sys.platform == "linux":
        fields = _kilobyte_fields(process.pid, "status")
        return fields.get("VmRSS", 0), fields.get("VmHWM", 0)
    with suppress(psutil.Error):
        resident = process.memory_info().rss
        return resident, resident
    return 0, 0


def _proportional(process: psutil.Process) -> int:
    if sys.platform == "linux":
        fields = _kilobyte_fields(process.pid, "smaps_rollup")
        if "Pss" in fields:
            return fields["Pss"]
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return int(getattr(memory, "pss", memory.uss))
    return _resident_and_peak(process)[0]


def _kilobyte_fields(pid: int, name: str) -> dict[str, int]:
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/{name}").read_text(errors="replace").splitlines()
        rows = (line.split() for line in lines if line.endswith(" kB") and not line.startswith("Name"))
        return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows}
    return {}
