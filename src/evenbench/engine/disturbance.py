"""How much of the cores other programs took from a trial, by the scheduler's accounts and never by its step time."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from evenbench.records.trials import LOST_SHARE
from evenbench.system.process.tree import ProcessTree

#: The kernel gives each core's idle and stolen time in these units.
TICK_S = 0.01
#: A leg that lost less is not disturbed, however short it is.
LEAST_LOST_S = 0.001
#: A thread that ran for less was only woken by a signal.
LEAST_RUN_S = 0.0002


@dataclass(frozen=True)
class CoreUse:
    """What a process tree had of the cores between two readings."""

    seconds: float
    ran_s: float
    lost_s: float
    #: Those that ran, the busiest first. None where the system does not say.
    threads: list[int] | None

    @property
    def is_disturbed(self) -> bool:
        return self.lost_s > max(LEAST_LOST_S, LOST_SHARE * max(self.seconds, self.ran_s))

    @property
    def wanted_cores(self) -> float:
        return (self.ran_s + self.lost_s) / self.seconds


class CoreReading:
    def __init__(self, tree: ProcessTree, cores: Sequence[int]) -> None:
        self._tree = tree
        self._cores = cores
        self._threads = _thread_times(tree)
        self._tree_s = tree.total_cpu_s()
        self._harness_s = time.process_time()
        times = _core_times(cores)
        self._idle_s = sum(idle_s for idle_s, _ in times.values())
        self._stolen_s = sum(stolen_s for _, stolen_s in times.values())
        self._at = time.monotonic()

    def use_since(self) -> CoreUse:
        """Return what the tree has had since this reading.

        Its threads' waits for a core are no measure alone, since they may queue behind each other. Nor is other
        programs' time, since they may have run on a core that it did not want. It lost the lesser of the two.
        """
        now = CoreReading(self._tree, self._cores)
        seconds = now._at - self._at
        ran_s = max(0.0, now._tree_s - self._tree_s)
        runs, waited_s = {}, 0.0
        for thread, (run_s, wait_s) in now._threads.items():
            run_before_s, wait_before_s = self._threads.get(thread, (0.0, 0.0))
            waited_s += wait_s - wait_before_s
            if run_s - run_before_s > LEAST_RUN_S:
                runs[thread] = run_s - run_before_s
        busy_s = seconds * len(self._cores) - (now._idle_s - self._idle_s)
        others_s = busy_s - ran_s - (now._harness_s - self._harness_s)
        rounding_s = TICK_S * math.sqrt(len(self._cores))
        # A lone thread can wait only for others, so it gets the benefit of the doubt.
        others_s += -rounding_s if len(runs) > 1 else rounding_s
        stolen_s = min(ran_s, now._stolen_s - self._stolen_s - rounding_s)
        lost_s = max(0.0, min(waited_s, others_s)) + max(0.0, stolen_s)
        threads = sorted(runs, key=runs.__getitem__, reverse=True) if now._threads else None
        return CoreUse(seconds, ran_s, lost_s, threads)


def idle_shares(cores: Sequence[int], seconds: float) -> dict[int, float]:
    """Wait, and return the share of that time in which each core was idle."""
    started = time.monotonic()
    before = _core_times(cores)
    time.sleep(seconds)
    after = _core_times(cores)
    return {core: (after[core][0] - before[core][0]) / (time.monotonic() - started) for core in after}


def _core_times(cores: Sequence[int]) -> dict[int, tuple[float, float]]:
    """Return each core's idle time, and what the host of a virtual machine took from it."""
    return {
        core: (times.idle + getattr(times, "iowait", 0), getattr(times, "steal", 0))
        for core, times in enumerate(psutil.cpu_times(percpu=True))
        if core in cores
    }


def _thread_times(tree: ProcessTree) -> dict[int, tuple[float, float]]:
    """Return how long each thread has run, and how long it has waited for a core. Only Linux says."""
    times = {}
    for process in tree.recent_processes():
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{process.pid}/task"):
                with suppress(OSError, ValueError), open(f"/proc/{process.pid}/task/{thread}/schedstat", "rb") as file:
                    run_ns, wait_ns, _ = map(int, file.read().split())
                    times[int(thread)] = (run_ns / 1e9, wait_ns / 1e9)
    return times
