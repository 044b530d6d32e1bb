"""What a server did under load."""

from __future__ import annotations

import math
from typing import Any

from evenbench.records import Record

PERCENTILES = (50, 90, 99)
#: A trial's `work["prompts"]`, unless it is a file's hash: random words, or those with a trace's shared prefixes.
SYNTHETIC, TRACED = "synthetic", "traced"


def allowed_misses(requests: int, percentile: float) -> int:
    """Return how many of the requests may miss a limit that holds at this percentile."""
    return math.floor(requests * (100 - percentile) / 100 + 1e-9)


class Sample(Record):
    """One request."""

    at_s: float
    ttft_s: float | None = None
    tpot_s: float | None = None
    latency_s: float | None = None
    output_tokens: int = 0
    failure: str | None = None


class Generator(Record):
    """How the load generator itself fared."""

    processes: int
    cpu_s: float
    #: How late it was in sending, or in coming round to read.
    lag_p50_s: float
    lag_p99_s: float


class Turn(Record):
    """The requests at one position in their conversations."""

    #: From 1.
    number: int
    ok: int
    #: `ttft_…`, `latency_…`, and if the server counts them `prompt_tokens`, as a mean, and `cached_fraction`.
    figures: dict[str, float]


class Load(Record):
    """The requests of a closed loop or an open one. The pauses of a server that took turns are left out."""

    concurrency: int | None = None
    #: The requests a second that an open loop offered.
    rate: float | None = None
    seconds: float
    ok: int
    #: Failed requests by kind, and the first message of each.
    errors: dict[str, int] = {}
    messages: dict[str, str] = {}
    #: By the names of their metrics.
    figures: dict[str, float]
    #: By limit: the requests that were over it, or failed.
    misses: dict[str, int] = {}
    #: True if it ended early, as the limits were already broken or the server was gone.
    was_stopped: bool = False
    most_at_once: int
    #: Of the successful requests, as are the counts below.
    output_tokens: int
    asked_tokens: int
    prompt_tokens: int | None = None
    #: Requests whose tokens the server did not count.
    estimated: int = 0
    short_outputs: int = 0
    long_outputs: int = 0
    #: Replies whose stream does not show their time per token, by the reason.
    without_tpot: dict[str, int] = {}
    short_prompts: int = 0
    without_first_token: int = 0
    energy_j: float | None = None
    generator: Generator
    #: Empty unless it sent conversations.
    by_turn: list[Turn] = []
    #: Evenly spread over the load, where it had many.
    samples: list[Sample] = []

    @property
    def failed(self) -> int:
        return sum(self.errors.values())

    @property
    def requests(self) -> int:
        return self.ok + self.failed

    @property
    def throughput_metric(self) -> str:
        return "texts_per_s" if "texts_per_s" in self.figures else "output_tokens_per_s"

    def keeps_limits(self, percentile: float) -> bool:
        worst = max(self.misses.values(), default=self.failed)
        return self.ok > 0 and not self.was_stopped and worst <= allowed_misses(self.requests, percentile)


class Answer(Record):
    """A greedy reply to one of the check's prompts, asked alone."""

    text: str
    prompt_tokens: int | None = None
    output_tokens: int
    failure: str | None = None
    #: Its first tokens, and for each place the log-probabilities of the best choices, the best first. Empty if the
    #: server gives none.
    tokens: list[str] = []
    log_probabilities: list[list[float]] = []
    #: Its tool calls, as `NAME(ARGUMENTS)`.
    calls: list[str] = []

    @property
    def comparable_text(self) -> str:
        """Without the spaces at the ends, and a character that the limit cut, since engines treat those differently."""
        return self.text.strip().rstrip("\ufffd")


class Search(Record):
    """The terms of a capacity search."""

    #: The share of requests, in percent, that must keep each limit.
    percentile: float
    resolution: float


class Listening(Record):
    """The TCP sockets on which a server's process tree listened."""

    ports: list[int]
    #: How many of its processes listened at its address.
    processes: int


class Service(Record):
    """One trial of a server from its launch to its end, or one session with an endpoint."""

    #: From the launch until it said that it was ready, and until its first reply. None for an endpoint.
    startup_s: float | None = None
    first_reply_s: float | None = None
    #: None for an endpoint, and in older runs.
    listening: Listening | None = None
    #: How requests were worded and tokens counted.
    dialect: dict[str, Any] = {}
    #: What went wrong with its very first reply.
    trouble: str | None = None
    #: In seconds.
    limits: dict[str, float] = {}
    search: Search | None = None
    #: Warm-up is not among them. A capacity search has several.
    loads: list[Load] = []
    #: Only in its first trial.
    answers: list[Answer] = []
    #: The first few again, asked together, if they have log-probabilities.
    repeats: list[Answer] = []
    #: To prompts that ask for a tool, if the load offers any.
    tool_answers: list[Answer] = []
    #: In their place: each text's embedding, or each query's scores.
    scores: list[list[float]] = []
    #: What it counted in the workload's longest prompt.
    longest_prompt_tokens: int | None = None

    @property
    def headline(self) -> Load:
        """The load whose figures are reported: the one at its capacity, or else the first."""
        search = self.search
        kept = [load for load in self.loads if search and load.rate and load.keeps_limits(search.percentile)]
        return max(kept, key=lambda load: load.rate or 0, default=self.loads[0])

    @property
    def capacity(self) -> float | None:
        return self.headline.rate if self.search else None
