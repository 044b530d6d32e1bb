"""The memory of a trial's processes, with shared pages counted once."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from evenbench.engine.failures import OutOfMemoryError
from evenbench.engine.meters import Meter
from evenbench.engine.processes import TrialProcesses
from evenbench.system.nvml import Gpu
from evenbench.util.units import format_bytes

#: Reading each process's share walks the page tables, and may take this part of the time.
SHARE_READING_DUTY = 0.04
#: It may take more once the tree has grown by this factor.
GROWING_DUTY = 0.25
GROWTH = 1.03
TIMELINE_POINTS = 200
#: Without the kernel's mark, samples of a shorter trial say nothing of its peak.
MIN_SAMPLED_S = 0.1
#: A shell is smaller, though it may be as large as a program that has only just started.
SHELL_BYTES = 5 * 10**6


class Resident(NamedTuple):
    now: int
    peak: int


class MemoryMeter(Meter):
    paces_itself = True

    def __init__(self, gpus: list[Gpu], memory_limit_bytes: int) -> None:
        super().__init__(gpus, memory_limit_bytes)
        self._peak = 0
        self._current = 0
        self._most_processes = 1
        self._timeline: list[tuple[float, int]] = []
        self._read_at = 0.0
        self._reading_s = 0.0
        self._most_read = 0

    def sample(self, processes: TrialProcesses) -> None:
        self._measure(processes.current)
        self._add_to_timeline(time.monotonic() - processes.tree.started)
        if self._peak > self.memory_limit_bytes:
            limit = format_bytes(self.memory_limit_bytes)
            raise OutOfMemoryError(f"ran out of memory: it took {format_bytes(self._peak)}, past the limit of {limit}")

    def readings(self, processes: TrialProcesses) -> dict[str, Any]:
        ending = processes.tree.exit
        peak = max(self._peak, ending.largest if ending else 0)
        if ending and not ending.largest and ending.ended - processes.tree.started < MIN_SAMPLED_S:
            peak = 0
        return {"peak_memory_bytes": peak or None, "processes": self._most_processes, "memory_timeline": self._timeline}

    def _measure(self, processes: list[psutil.Process]) -> None:
        sizes = {process: _resident(process) for process in processes}
        sizes = {process: size for process, size in sizes.items() if size.now}
        total = sum(size.now for size in sizes.values())
        largest = max((size.now for size in sizes.values()), default=0)
        least = max(0.2 * largest, SHELL_BYTES)
        self._most_processes = max(self._most_processes, sum(size.now > least for size in sizes.values()))
        # The kernel's mark catches a spike between two samples, and the tree held at least that much.
        self._peak = max([self._peak, *(size.peak for size in sizes.values())])
        if not sizes or total - largest < 0.01 * total:
            self._current = total
        elif self._is_due(total):
            self._read_at = time.monotonic()
            started = time.thread_time()
            shares = sum(map(_proportional, sizes))
            # A process that exits meanwhile hands its share to the others, which would count it twice.
            if all(_resident(process).now >= 0.9 * size.now for process, size in sizes.items()):
                self._current = max(shares, largest)
                self._most_read = max(self._most_read, total)
            self._reading_s = time.thread_time() - started
        self._peak = max(self._peak, self._current)

    def _is_due(self, resident: int) -> bool:
        duty = GROWING_DUTY if resident > GROWTH * self._most_read else SHARE_READING_DUTY
        return time.monotonic() >= self._read_at + self._reading_s / duty

    def _add_to_timeline(self, seconds: float) -> None:
        timeline = self._timeline
        if self._current and (not timeline or seconds - timeline[-1][0] >= seconds / TIMELINE_POINTS):
            timeline.append((round(seconds, 3), self._current))
        if len(timeline) >= TIMELINE_POINTS:
            pairs = zip(timeline[::2], timeline[1::2], strict=True)
            self._timeline = [max(pair, key=lambda point: point[1]) for pair in pairs]


def _resident(process: psutil.Process) -> Resident:
    if sys.platform == "linux":
        fields = _kilobyte_fields(process.pid, "status")
        return Resident(fields.get("VmRSS", 0), fields.get("VmHWM", 0))
    with suppress(psutil.Error):
        size = process.memory_info().rss
        return Resident(size, size)
    return Resident(0, 0)


def _proportional(process: psutil.Process) -> int:
    if sys.platform == "linux":
        fields = _kilobyte_fields(process.pid, "smaps_rollup")
        if "Pss" in fields:
            return fields["Pss"]
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return int(getattr(memory, "pss", memory.uss))
    return _resident(process).now


def _kilobyte_fields(pid: int, name: str) -> dict[str, int]:
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/{name}").read_text(errors="replace").splitlines()
        rows = (line.split() for line in lines if line.endswith(" kB") and not line.startswith("Name"))
        return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows}
    return {}


METER = MemoryMeter
