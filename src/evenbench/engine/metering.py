"""Samples what a process tree takes of the machine, as seldom as keeps the sampling cheap."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from evenbench.engine.failures import LESS_MEMORY, TrialError
from evenbench.engine.meters.external_processes import Helpers
from evenbench.engine.meters.gpu import GpuMeter
from evenbench.engine.meters.memory import TreeMemory
from evenbench.records.trials import Usage
from evenbench.system.nvml import Gpu
from evenbench.system.process.tree import ProcessTree
from evenbench.util.units import format_bytes

DUTY = 0.02
SHORTEST_INTERVAL_S = 0.01
LONGEST_INTERVAL_S = 1.0
TIMELINE_POINTS = 200


class Meter:
    def __init__(self, gpus: list[Gpu], memory_limit: int) -> None:
        self._memory, self._gpu = TreeMemory(), GpuMeter(gpus)
        self._memory_limit = memory_limit
        self.helpers = Helpers()
        self._timeline: list[tuple[float, int]] = []
        self._left_out_cpu_s = 0.0
        self.next_sample = time.monotonic() + SHORTEST_INTERVAL_S

    def sample(self, tree: ProcessTree) -> None:
        # CPU time, since being descheduled on a busy machine is no reason to look less often.
        started = time.thread_time()
        processes = list(dict.fromkeys(tree.processes() + self.helpers.processes()))
        self._gpu.sample({process.pid for process in processes})
        interval = min(max(SHORTEST_INTERVAL_S, (time.thread_time() - started) / DUTY), LONGEST_INTERVAL_S)
        self._memory.sample(processes)
        self.next_sample = time.monotonic() + interval
        self._note(time.monotonic() - tree.started, self._memory.current)
        if self._memory.peak > self._memory_limit:
            raise TrialError(
                f"ran out of memory: it took {format_bytes(self._memory.peak)}, past the limit of "
                f"{format_bytes(self._memory_limit)}. {LESS_MEMORY}"
            )

    @contextmanager
    def leaving_out(self, tree: ProcessTree) -> Iterator[None]:
        """Leave out the CPU time and energy of work done for the harness, such as grading."""
        cpu_s, energies = tree.cpu_seconds(), self._gpu.energies()
        yield
        self._left_out_cpu_s += max(0.0, tree.cpu_seconds() - cpu_s)
        self._gpu.leave_out_since(energies)

    def energy_j(self, tree: ProcessTree) -> float | None:
        return self._gpu.energy_j(time.monotonic() - tree.started)

    def usage(self, tree: ProcessTree) -> Usage:
        ending = tree.exit
        return Usage(
            cpu_s=max(0.0, ending.cpu_s - self._left_out_cpu_s) + self.helpers.cpu_s if ending else None,
            helpers_cpu_s=self.helpers.cpu_s or None,
            peak_memory_bytes=max(self._memory.peak, ending.largest if ending else 0) or None,
            peak_gpu_memory_bytes=self._gpu.peak_bytes,
            gpu_utilization=self._gpu.utilization,
            energy_j=self.energy_j(tree),
            processes=self._memory.most_processes,
            memory_timeline=self._timeline,
        )

    def _note(self, seconds: float, size: int) -> None:
        timeline = self._timeline
        if size and (not timeline or seconds - timeline[-1][0] >= seconds / TIMELINE_POINTS):
            timeline.append((round(seconds, 3), size))
        if len(timeline) >= TIMELINE_POINTS:
            pairs = zip(timeline[::2], timeline[1::2], strict=True)
            self._timeline = [max(pair, key=lambda point: point[1]) for pair in pairs]
