"""Turns each finished request into a row on disk, so that a worker's memory stays flat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import repeat
from math import log, nan
from operator import mul, sub
from pathlib import Path

from evenbench.loadgen.counts import OutputCount, cached_tokens, output_count, usable
from evenbench.loadgen.pace import DOUBTS, time_per_token
from evenbench.loadgen.protocol import BINS_PER_E, LIMITED, ROW, LoadSpec, SharedCounters
from evenbench.loadgen.reply import FAILURE_KINDS, Reply
from evenbench.loadgen.target import CompletionRequest
from evenbench.loadgen.tokenizer import Tokenizer

#: A text can split into somewhat more tokens than it was made of.
ESTIMATE_SLACK = 1.1


def bins_of(seconds: Iterable[float]) -> Iterator[int]:
    return map(round, map(mul, map(log, seconds), repeat(BINS_PER_E)))


class Recorder:
    #: The worker's own part of the shared counters, given once it has joined.
    counters: memoryview[float]

    def __init__(self, spec: LoadSpec, rows: Path) -> None:
        self._file = rows.open("wb")
        self._limits = [(LIMITED.index(name), limit) for name, limit in spec.limits.items()]
        self._tokenizer = Tokenizer(spec.tokenizer) if spec.tokenizer else None
        self._streams = spec.target.stream
        self.gaps: Counter[int] = Counter()
        self.zero_gaps = 0
        self.messages: dict[str, str] = {}

    def add(self, request: CompletionRequest, turn: int, reply: Reply, due: float, late: float, ended: float) -> None:
        asked = request.max_tokens
        least = request.least_prompt_tokens
        if reply.failure:
            self.messages.setdefault(reply.failure, reply.message)
            kind = FAILURE_KINDS.index(reply.failure)
            self._file.write(
                ROW.pack(due, ended, late, nan, nan, nan, nan, 0, asked, -1, least, -1, turn, kind, 0, 0, 0, 0)
            )
            self.counters[SharedCounters.FAILED] += 1
            return

        output = OutputCount(0) if request.texts else output_count(reply, asked, self._tokenizer)
        tokens = output.tokens
        is_short = tokens < asked and (not output.is_estimate or reply.finish_reason not in (None, "length"))
        is_long = tokens > 1 + asked * (ESTIMATE_SLACK if output.is_estimate else 1)
        counts = tokens, asked, usable(reply.usage and reply.usage.prompt_tokens), least, cached_tokens(reply)

        times = reply.times
        ttft = tpot = first_answer = nan
        doubt = ""
        # Some servers give no finish reason, and some send output after it.
        latency = (max(times[-1] if times else 0, reply.finished_at or 0) or ended) - due
        if self._streams:
            tpot, doubt = time_per_token(reply, output, asked, due + late)
        if times and reply.is_streamed:
            ttft = times[0] - due
            if reply.answer_from is not None and (reply.answer_from or output.reasoning):
                first_answer = times[reply.answer_from] - due
            gaps = list(filter(None, map(sub, times[1:], times)))
            self.gaps.update(bins_of(gaps))
            self.zero_gaps += len(times) - 1 - len(gaps)
        flags = 0, DOUBTS.index(doubt), output.is_estimate, is_short, is_long
        self._file.write(ROW.pack(due, ended, late, ttft, tpot, latency, first_answer, *counts, turn, *flags))
        self.counters[SharedCounters.OK] += 1
        # A figure that is not known keeps no limit. A single token has no TPOT to know.
        figures = ttft, tpot if tpot > 0 or doubt else 0, latency
        for index, limit in self._limits:
            self.counters[SharedCounters.MISSES + index] += not figures[index] <= limit

    def close(self) -> None:
        self._file.close()
