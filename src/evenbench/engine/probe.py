"""Fixed pieces of work, timed between trials and turns, which show how fast the machine itself was at the time."""

from __future__ import annotations

import os
import sys
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Sequence

BLOCK = bytes(range(256)) * 2**14
#: A core is slowed if it takes so many times as long as in the best quarter of its last so many readings.
SLOWED = 1.4
READINGS = 400


def probe_s() -> float:
    """Time a few milliseconds of interpreter, arithmetic and memory work.

    Changing the work makes old runs' probes meaningless.
    """
    started = time.perf_counter()
    sum(number * number for number in range(50_000))
    zlib.crc32(BLOCK)
    BLOCK.count(b"\xff\xfe")
    return time.perf_counter() - started


class CoreSpeeds:
    """Notice when a core runs slowly, as it does while another virtual machine uses its second hardware thread.

    The scheduler's accounts show nothing of that.
    """

    def __init__(self) -> None:
        self._readings: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=READINGS))

    def any_slowed(self, cores: Sequence[int]) -> bool:
        """Read each of these cores, while no contender runs."""
        if sys.platform != "linux":
            return False
        allowed = os.sched_getaffinity(0)
        found = False
        try:
            for core in cores:
                os.sched_setaffinity(0, [core])
                readings = self._readings[core]
                readings.append(min(_brief_probe_s() for _ in range(3)))
                found |= readings[-1] > SLOWED * sorted(readings)[len(readings) // 4]
        finally:
            os.sched_setaffinity(0, allowed)
        return found


def _brief_probe_s() -> float:
    started = time.perf_counter()
    sum(number * number for number in range(2500))
    return time.perf_counter() - started
