"""Turns each finished request into a row on disk, so that a worker's memory stays flat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import repeat
from math import log, nan
from operator import mul, sub
from pathlib import Path

from evenbench.loadgen.protocol import BINS_PER_E, LIMITED, ROW, LoadSpec, SharedCounters
from evenbench.loadgen.reply import FAILURE_KINDS, Reply
from evenbench.loadgen.target import CompletionRequest
from evenbench.loadgen.tokenizer import Tokenizer

MOST_TOKENS = 2**31 - 1


def bins_of(seconds: Iterable[float]) -> Iterator[int]:
    return map(round, map(mul, map(log, seconds), repeat(BINS_PER_E)))


class Recorder:
    #: The worker's own part of the shared counters, given once it has joined.
    counters: memoryview[float]

    def __init__(self, spec: LoadSpec, rows: Path) -> None:
        self._file = rows.open("wb")
        self._limits = [(LIMITED.index(name), limit) for name, limit in spec.limits.items()]
        self._tokenizer = Tokenizer(spec.tokenizer) if spec.tokenizer else None
        self.gaps: Counter[int] = Counter()
        self.zero_gaps = 0
        self.messages: dict[str, str] = {}

    def add(self, request: CompletionRequest, reply: Reply, due: float, late: float, ended: float) -> None:
        asked = request.max_tokens
        least = request.least_prompt_tokens
        if reply.failure:
            self.messages.setdefault(reply.failure, reply.message)
            kind = FAILURE_KINDS.index(reply.failure)
            self._file.write(ROW.pack(due, ended, late, nan, nan, nan, nan, 0, asked, -1, least, -1, kind, 0, 0))
            self.counters[SharedCounters.FAILED] += 1
            return

        usage = reply.usage
        times = reply.times
        tokens = _count(usage and usage.completion_tokens)
        # A count of none beside real output is no count.
        is_estimate = tokens < 0 or (tokens == 0 and reply.chunks > 0)
        if is_estimate:
            tokens = max(self._estimate_tokens(reply), reply.chunks)
        is_short = tokens < asked and (not is_estimate or reply.finish_reason not in (None, "length"))
        prompt_tokens = _count(usage and usage.prompt_tokens)
        cached = _count(usage and usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens)

        ttft = tpot = first_answer = nan
        latency = (times[-1] if times else ended) - due
        if times and reply.is_streamed:
            ttft = times[0] - due
            if reply.chunks > 1 and tokens > 1:
                tpot = (times[-1] - times[0]) / (tokens - 1)
            if reply.reasoned and reply.answer_at:
                first_answer = reply.answer_at - due
            self.gaps.update(bins_of(map(sub, times[1:], times)))
            self.zero_gaps += reply.chunks - len(times)
        counts = tokens, asked, prompt_tokens, least, cached
        self._file.write(
            ROW.pack(due, ended, late, ttft, tpot, latency, first_answer, *counts, 0, is_estimate, is_short)
        )
        self.counters[SharedCounters.OK] += 1
        for index, limit in self._limits:
            self.counters[SharedCounters.MISSES + index] += (ttft, tpot, latency)[index] > limit

    def close(self) -> None:
        self._file.close()

    def _estimate_tokens(self, reply: Reply) -> int:
        text = "".join(reply.texts or ())
        if self._tokenizer:
            return self._tokenizer.count(text)
        # A stream's chunks are a better guess than its words.
        return 0 if reply.is_streamed else len(text.split())


def _count(reported: object) -> int:
    """Return a count that the server reported, or -1 if it gave no usable one."""
    return reported if isinstance(reported, int) and 0 <= reported <= MOST_TOKENS else -1
