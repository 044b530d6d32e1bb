"""What the harness and the workers of a load share: its spec, live counters, and the form of the results."""

from __future__ import annotations

import fcntl
import mmap
import struct
from pathlib import Path

from msgspec import Struct

from evenbench.loadgen.prompts import Prompts
from evenbench.loadgen.target import Target

MAX_WORKERS = 64
LIMITED = ("ttft", "tpot", "latency")
#: One request. Times are NaN, and counts -1, where the reply gave none.
ROW_FIELDS = {
    **dict.fromkeys(("due", "ended"), "d"),
    **dict.fromkeys(("late", "ttft", "tpot", "latency", "first_answer"), "f"),
    **dict.fromkeys(("output_tokens", "asked_tokens", "prompt_tokens", "least_prompt_tokens", "cached_tokens"), "i"),
    "turn": "h",
    **dict.fromkeys(("failure", "tpot_doubt", "is_estimate", "is_short", "is_long"), "b"),
}
ROW = struct.Struct("<" + "".join(ROW_FIELDS.values()))
#: Gaps are counted in bins of their logarithm, each 0.1% wide, so that a long load takes no more memory.
BINS_PER_E = 1000.0


class LoadSpec(Struct):
    target: Target
    prompts: Prompts
    #: The most that are sent.
    requests: int
    #: For a closed loop. An open one has a schedule in its folder: seconds, input and output tokens per request.
    concurrency: int | None = None
    #: A closed loop sends nothing after this.
    duration_s: float | None = None
    #: In seconds, by the names of `LIMITED`.
    limits: dict[str, float] = {}
    #: A `tokenizer.json`, to count the output of a server that gives no usage.
    tokenizer: str | None = None
    #: A later piece of a closed loop goes on from this request. `requests` counts the earlier ones too.
    first_request: int = 0
    #: A slot or an arrival stands for this many requests, each sent after the reply to the one before.
    turns: int = 1
    #: The load begins once this many workers are ready.
    workers: int = 1


class WorkerResult(Struct):
    """What a worker reports besides its rows."""

    #: Gaps between chunks, by bin, and those that shared a read.
    gaps: dict[int, int]
    zero_gaps: int
    #: How late its timer ticks were, by bin.
    lags: dict[int, int]
    cpu_s: float
    #: The first message of each kind of failure.
    messages: dict[str, str]
    #: Set if this machine, and not the server, was at its limit.
    client_limit: str | None = None


class SharedCounters:
    """Numbers in a mapped file. A worker writes its own freely, and the common ones inside a `with` block."""

    NEXT, FREE_SLOTS, WORKERS, START, STOP = range(5)
    #: Each worker's own. The misses of each limit follow.
    OK, FAILED, CPU_S, MISSES = range(4)
    _COMMON = 5
    _PER_WORKER = 3 + len(LIMITED)

    def __init__(self, folder: Path) -> None:
        self._file = (folder / "counters").open("a+b")
        size = 8 * (self._COMMON + MAX_WORKERS * self._PER_WORKER)
        self._file.truncate(size)
        self.common = memoryview(mmap.mmap(self._file.fileno(), size)).cast("d")

    def __enter__(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def of_worker(self, rank: int) -> memoryview[float]:
        first = self._COMMON + rank * self._PER_WORKER
        return self.common[first : first + self._PER_WORKER]

    def total(self, counter: int) -> float:
        return sum(self.common[self._COMMON + counter :: self._PER_WORKER])

    def close(self) -> None:
        self._file.close()
