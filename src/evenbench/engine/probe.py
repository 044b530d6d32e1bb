"""A fixed piece of work, timed between trials, which shows how fast the machine itself was at the time."""

from __future__ import annotations

import time
import zlib

BLOCK = bytes(range(256)) * 2**14


def probe_s() -> float:
    """Time a few milliseconds of interpreter, arithmetic and memory work.

    Changing the work makes old runs' probes meaningless.
    """
    started = time.perf_counter()
    sum(number * number for number in range(50_000))
    zlib.crc32(BLOCK)
    BLOCK.count(b"\xff\xfe")
    return time.perf_counter() - started
