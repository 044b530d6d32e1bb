"""A reply's time per output token, or why its stream does not show that.

A chunk is not a token. The pace is the time between two chunks that came on time, over the tokens made between them.
"""

from __future__ import annotations

from bisect import bisect_right
from itertools import compress, count
from math import nan, sqrt
from operator import itemgetter, sub
from typing import NamedTuple

from evenbench.loadgen.counts import OutputCount, fewest_tokens
from evenbench.loadgen.reply import Reply

#: Why a reply has no pace. A row stores the position, where 0 is a pace, or a single token, which has none to know.
DOUBTS = ("", "held_back", "unstreamed", "uncounted")
#: The most that the number of tokens between the two chunks may be in doubt.
TOLERANCE = 0.05
#: Chunks came together if they are closer than this, and than this share of the stream's longest gap.
BURST_S, BURST_SHARE = 0.001, 0.2
#: A whole reply that came at such a pace, in less than this share of the wait for it, was released and not made.
RELEASE_SHARE = 0.25
#: A stream comes in batches if this share of its chunks came with the one before.
BATCHED_SHARE = 1 / 3
#: Chunks hold several tokens if this share has several words, or if they are this long on average.
SEVERAL_SHARE, SEVERAL_BYTES = 0.02, 8
#: Prose has about 4 bytes a token and code 3. A text with fewer does not hold all the tokens that were counted.
FEWEST_BYTES_PER_TOKEN = 2.5
#: Three standard deviations of one token's length, over the mean length.
LENGTH_SCATTER = 1.5
#: Special tokens open many replies unseen. If more than this share is unseen, the chunks may not be single tokens.
UNSEEN_SHARE = 0.25


class UnknownPace(Exception):
    """Its argument is one of `DOUBTS`."""


class Stream(NamedTuple):
    """Chunks, and the tokens that were made for them."""

    times: list[float]
    texts: list[str]
    tokens: int


def time_per_token(reply: Reply, output: OutputCount, asked: int, sent_at: float) -> tuple[float, str]:
    """Return the seconds per token, or NaN and the doubt."""
    if not reply.times:
        return nan, "unstreamed"
    if output.tokens < 2 and not (output.is_estimate and asked > 1 and reply.finish_reason == "length"):
        return nan, ""
    try:
        stream = _stream_of(reply, output, asked)
        first, last = _chunks_on_time(stream, sent_at)
        # One gap in a longer reply could be anything.
        if output.is_floor or (last - first < 2 < output.tokens):
            raise UnknownPace("uncounted")
        tokens = _tokens_between(stream, first, last, reply.finished_at or stream.times[-1])
    except UnknownPace as doubt:
        return nan, doubt.args[0]
    return (stream.times[last] - stream.times[first]) / tokens, ""


def _stream_of(reply: Reply, output: OutputCount, asked: int) -> Stream:
    """Leave out reasoning that was not streamed token by token, and take in the chunks of tokens without text."""
    times, texts, tokens = reply.times, reply.texts, output.tokens
    if output.is_estimate and reply.finish_reason == "length":
        tokens = max(tokens, asked)
    if tokens == len(times):
        return Stream(times, texts, tokens)
    blanks = reply.blanks
    answer_from = len(times) if reply.answer_from is None else reply.answer_from
    if answer_from < min(len(times), (1 - TOLERANCE) * output.reasoning):
        times, texts, tokens = times[answer_from:], texts[answer_from:], tokens - output.reasoning
    if blanks:
        unexplained = tokens - sum(fewest_tokens(texts))
        early = bisect_right(blanks, times[0])
        # Empty chunks also keep a connection alive. They are tokens only if the count needs them.
        if unexplained > 0 and len(blanks) - early <= unexplained <= len(blanks) + TOLERANCE * tokens / 2:
            chunks = sorted([*zip(times, texts, strict=True), *((at, "") for at in blanks[early:])], key=itemgetter(0))
            tokens -= min(early, unexplained - len(blanks) + early)
            times, texts = [at for at, _ in chunks], [text for _, text in chunks]
    if len(times) < 2 and sum(map(len, texts)) < tokens + output.reasoning:
        raise UnknownPace("unstreamed")
    return Stream(times, texts, tokens)


def _chunks_on_time(stream: Stream, sent_at: float) -> tuple[int, int]:
    """Return the positions of the first and the last chunk that came when their tokens were made."""
    times = stream.times
    last = len(times) - 1
    span_s = times[-1] - times[0]
    if not span_s or (span_s < BURST_S * last and span_s < RELEASE_SHARE * (times[0] - sent_at)):
        raise UnknownPace("held_back")
    gaps = list(map(sub, times[1:], times))
    if min(gaps) >= BURST_S:
        return 0, last
    together_s = min(BURST_S, BURST_SHARE * max(gaps))
    burst_ends = list(compress(count(), map(together_s.__le__, gaps)))
    first = burst_ends[0]
    if len(burst_ends) <= (1 - BATCHED_SHARE) * (last - first):
        # A batch may be a chunk's time late, and the last, which is not full, much more.
        last = burst_ends[-1]
        fewest_gaps = 1 / TOLERANCE
    elif first:
        first += 1  # The opening was held back for a time that is not known.
        fewest_gaps = 2
    else:
        fewest_gaps = 1
    if last - first < fewest_gaps:
        raise UnknownPace("held_back")
    return first, last


def _tokens_between(stream: Stream, first: int, last: int, finished_at: float) -> float:
    """Count the tokens that were made after the first of these chunks, up to and with the last."""
    unplaced = stream.tokens - len(stream.times)
    if 0 <= unplaced <= TOLERANCE * (last - first):
        return last - first + unplaced
    floors = fewest_tokens(stream.texts)
    between = floors[first + 1 : last + 1]
    fewest = sum(between)
    unplaced = stream.tokens - sum(floors)
    if abs(unplaced) <= TOLERANCE * fewest:
        return fewest + unplaced
    sizes = [len(text.encode(errors="replace")) for text in stream.texts]
    size = sum(sizes[first + 1 : last + 1])
    has_words = len(between) - between.count(1) > SEVERAL_SHARE * len(between)
    tail_s = finished_at - stream.times[-1]
    if has_words or size >= SEVERAL_BYTES * len(between) or unplaced < 0:
        tail_share = tail_s / (stream.times[last] - stream.times[first])
        return _tokens_by_length(stream.tokens, size, sum(sizes), tail_share)
    return _tokens_by_gaps(stream.times[first : last + 1], fewest + unplaced, tail_s)


def _tokens_by_length(tokens: int, size: int, whole_size: int, tail_share: float) -> float:
    """Share the tokens out by the length of the text. A wait for the finish reason may have held some without any."""
    if whole_size < FEWEST_BYTES_PER_TOKEN * tokens or not tokens:
        raise UnknownPace("unstreamed")
    between = tokens * size / whole_size
    if LENGTH_SCATTER * sqrt(max(1, tokens - between)) >= (TOLERANCE - tail_share) * between:
        raise UnknownPace("uncounted")
    return between


def _tokens_by_gaps(times: list[float], most: int, tail_s: float) -> int:
    """Where most chunks are single tokens, a gap of twice the usual length held two."""
    gaps = sorted(map(sub, times[1:], times))
    usual_s = gaps[len(gaps) // 4]
    if usual_s < min(BURST_S, BURST_SHARE * gaps[-1]):
        raise UnknownPace("held_back")
    between = min(most, len(times) - 1 + sum(round(gap / usual_s) - 1 for gap in gaps if gap > usual_s))
    if between + tail_s / usual_s < (1 - UNSEEN_SHARE) * most:
        raise UnknownPace("unstreamed")
    return between
