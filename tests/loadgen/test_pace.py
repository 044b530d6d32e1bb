"""Streams are made from a known token clock and distorted. Their TPOT is the clock's, or is left out with a reason."""

import json
import math
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from evenbench.loadgen.counts import output_count
from evenbench.loadgen.pace import time_per_token
from evenbench.loadgen.reply import Reply

REASONING_FIELDS = {
    "reasoning": lambda text: {"reasoning": text},
    "reasoning_content": lambda text: {"reasoning_content": text, "content": None},
    "reasoning_text": lambda text: {"reasoning_text": text},
    "thinking": lambda text: {"thinking": text, "content": ""},
    "details": lambda text: {"reasoning_details": [{"type": "reasoning.text", "text": text}]},
    "parts": lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
}


@dataclass
class Server:
    tokens: int = 20
    ttft_s: float = 0.2
    gap_s: float = 0.02
    #: The share of tokens that go on with a word. With None, every token is " word".
    word_pieces: float | None = None
    reasoning: int = 0
    #: A key of REASONING_FIELDS, "hidden" or "summary".
    reasoning_as: str = "hidden"
    #: Where it counts reasoning: "inside", "apart", "in total" or "nowhere". Or "none", for no usage at all.
    usage: str = "inside"
    #: The positions of tokens without text, and whether they are sent as empty chunks.
    textless: range | tuple = ()
    sends_blanks: bool = True
    first_chunk: int = 1
    #: Tokens in each later chunk, or "words".
    per_chunk: int | str = 1
    #: A gateway holds back: "all", the "opening", so many "events", or until a "timer" of so many chunks' time.
    holds: str | None = None
    held: float = 0
    pings: bool = False
    finish_delay_s: float = 0


def chunks_of(server, dice):
    """Return each chunk's time, kind and text."""
    chunks = []
    room = 0
    for index in range(server.tokens):
        at = server.ttft_s + server.gap_s * (index + dice.uniform(0, 0.02))
        text = " word"
        if server.word_pieces is not None:
            text = " " * (dice.random() >= server.word_pieces) + "x" * dice.choice([1, 2, 3, 3, 4, 4, 5, 6, 7])
        kind = "reasoning" if index < server.reasoning else "answer"
        if kind == "reasoning" and (
            server.reasoning_as == "hidden" or (server.reasoning_as == "summary" and index % 8)
        ):
            continue
        if index in server.textless:
            if server.sends_blanks and not room:
                chunks.append((at, "answer", ""))
            continue
        goes_on = not text.startswith(" ") if server.per_chunk == "words" else room
        if goes_on and chunks and chunks[-1][1] == kind:
            chunks[-1] = (at, kind, chunks[-1][2] + text)
            room = max(0, room - 1)
        else:
            size = server.per_chunk if any(text for _, _, text in chunks) else server.first_chunk
            room = 0 if server.per_chunk == "words" else size - 1
            chunks.append((at, kind, text))
    return chunks


def usage_of(server):
    is_apart = server.usage in ("apart", "in total")
    usage = {"prompt_tokens": 9, "completion_tokens": server.tokens - server.reasoning * is_apart}
    if server.usage in ("inside", "apart"):
        usage["completion_tokens_details"] = {"reasoning_tokens": server.reasoning}
    return None if server.usage == "none" else usage | {"total_tokens": 9 + server.tokens}


def events_of(server, dice):
    def event(delta, finish=None, **more):
        return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]} | more)}\n\n"

    as_reasoning = REASONING_FIELDS.get(server.reasoning_as, REASONING_FIELDS["reasoning"])
    events = [(0.001, event({"role": "assistant", "content": ""}))]
    for at, kind, text in chunks_of(server, dice):
        ping = "event: ping\ndata: 10:00\n\n" if server.pings and dice.random() < 0.2 else ""
        events.append((at, ping + event(as_reasoning(text) if kind == "reasoning" else {"content": text})))
    end = server.ttft_s + server.gap_s * (server.tokens - 0.98) + server.finish_delay_s
    return [*events, (end, event({}, "length", usage=usage_of(server)) + "data: [DONE]\n\n")]


def arrivals_of(server, times, dice):
    # A chunk that is late but comes alone can't be told from a pause of the server, so two or more are held.
    period_s = server.held * server.gap_s * (4 if server.per_chunk == "words" else server.per_chunk)
    release = {
        None: lambda index: times[index],
        "all": lambda index: times[-1],
        "opening": lambda index: max(times[index], times[min(1, len(times) - 1)] + period_s),
        "events": lambda index: times[min(len(times) - 1, math.ceil(index / server.held) * int(server.held))],
        "timer": lambda index: math.ceil(times[index] / period_s) * period_s,
    }[server.holds]
    # What is released together comes in one read, or in reads that follow each other closely.
    apart_s = dice.choice([0, 2e-5])
    arrivals = [0.0]
    for index in range(len(times)):
        arrivals.append(max(release(index), arrivals[-1] + apart_s))
    return arrivals[1:]


def measured(server, seed=0):
    dice = random.Random(seed)
    events = events_of(server, dice)
    reply = Reply()
    for at, (_, event) in zip(arrivals_of(server, [at for at, _ in events], dice), events, strict=True):
        reply.feed(event.encode(), at)
    reply.close(at, is_complete=True)
    assert not reply.failure
    output = output_count(reply, server.tokens, None)
    return output.tokens, *time_per_token(reply, output, server.tokens, 0)


def drawn(dice):
    tokens = dice.choice([8, 20, 64, 128, 300])
    server = Server(tokens, dice.uniform(0.05, 2), dice.choice([0.005, 0.02, 0.1]), dice.choice([None, 0.25]))
    server.pings = dice.random() < 0.3
    server.finish_delay_s = dice.choice([0, 0, 0, 0.3])
    if dice.random() < 0.4:
        server.reasoning = dice.randint(1, tokens)
        server.reasoning_as = dice.choice([*REASONING_FIELDS, "summary", *["hidden"] * 4])
        server.usage = dice.choice(["inside", "apart", "in total"])
    elif dice.random() < 0.2:
        server.usage = "none"
    if dice.random() < 0.3:
        server.first_chunk = dice.choice([1, dice.randint(2, tokens)])
        server.per_chunk = dice.choice([1, 2, 4, 16, "words"])
    elif dice.random() < 0.4:
        start = dice.randrange(server.reasoning, tokens + 1)
        server.textless = range(start, dice.choice([tokens, dice.randint(start, tokens)]), dice.choice([1, 5]))
        server.sends_blanks = dice.random() < 0.5
    if dice.random() < 0.35:
        server.holds = dice.choice(["all", "opening", "events", "timer"])
        server.held = dice.randint(2, 12) if server.holds == "events" else dice.uniform(2, tokens / 2)
    return server


def test_a_thousand_distorted_streams_give_the_true_pace_or_a_reason():
    outcomes = Counter()
    for seed in range(1000):
        server = drawn(random.Random(seed))
        tokens, tpot_s, doubt = measured(server, seed)
        assert math.isnan(tpot_s) if doubt else tpot_s == pytest.approx(server.gap_s, rel=0.05), (seed, server)
        assert server.usage == "none" or tokens == server.tokens, (seed, server)
        outcomes[doubt] += 1
    assert outcomes[""] > 650, "leaving the figure out is no way to pass"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pings": True},
        {"finish_delay_s": 1},
        {"reasoning": 15},
        {"reasoning": 15, "usage": "in total"},
        {"reasoning": 15, "reasoning_as": "summary"},
        {"reasoning": 15, "reasoning_as": "reasoning_content", "usage": "apart"},
        *({"reasoning": 20, "reasoning_as": field, "usage": "nowhere"} for field in REASONING_FIELDS),
        {"textless": range(5, 20)},
        {"textless": range(1, 20)},
        {"textless": range(15)},
        {"textless": range(5, 20), "sends_blanks": False},
        {"textless": range(3), "sends_blanks": False},
        {"first_chunk": 15},
        {"first_chunk": 4, "per_chunk": 4},
        {"first_chunk": 4, "per_chunk": 4, "usage": "none"},
        {"tokens": 128, "first_chunk": 4, "per_chunk": 4, "word_pieces": 0.25},
        {"tokens": 128, "per_chunk": "words", "word_pieces": 0.25},
        {"holds": "opening", "held": 10.5},
        {"tokens": 128, "holds": "timer", "held": 5.5},
        {"tokens": 128, "holds": "events", "held": 12},
    ],
    ids=str,
)
def test_the_pace_is_given_where_the_stream_shows_it(settings):
    server = Server(**settings)
    assert measured(server) == (server.tokens, pytest.approx(0.02, rel=0.03), "")


@pytest.mark.parametrize(
    ("settings", "doubt"),
    [
        ({"holds": "all"}, "held_back"),
        ({"first_chunk": 20}, "held_back"),
        ({"holds": "timer", "held": 12}, "held_back"),
        ({"reasoning": 20}, "unstreamed"),
        ({"reasoning": 19}, "unstreamed"),
        ({"reasoning": 15, "usage": "nowhere"}, "unstreamed"),
        ({"first_chunk": 8, "per_chunk": 4, "word_pieces": 0.25}, "uncounted"),
    ],
    ids=str,
)
def test_a_stream_that_hides_its_pace_says_how(settings, doubt):
    assert measured(Server(**settings))[1:] == (pytest.approx(math.nan, nan_ok=True), doubt)


def test_no_mix_of_chunks_and_counts_gives_a_pace_of_zero_or_an_exception():
    dice = random.Random(0)
    deltas = [{"content": text} for text in ("", "a", " a b c", "x" * 40)] + [{"reasoning": "a"}, {"tool_calls": [{}]}]
    for _ in range(3000):
        reply, now = Reply(), 1.0
        counts = [dice.choice([None, -1, 0, 1, 2, 5, 30, 2**31 - 1]) for _ in range(4)]
        usage = dict(
            zip(("prompt_tokens", "completion_tokens", "total_tokens", "reasoning_tokens"), counts, strict=True)
        )
        choices = [{"delta": delta} for delta in dice.choices(dice.sample(deltas, 2), k=dice.choice([0, 1, 2, 5, 40]))]
        for choice in [*choices, {"finish_reason": dice.choice(["length", "stop"])}]:
            now += dice.choice([0, 0, 1e-5, 0.02, 0.02, 1])
            reply.feed(f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\n".encode(), now)
        output = output_count(reply, 30, None)
        tpot_s, doubt = time_per_token(reply, output, 30, 0)
        assert 0 < tpot_s < math.inf or doubt or (output.tokens < 2 and reply.chunks), (counts, choices)


def test_a_stall_counts_in_the_pace():
    reply = Reply()
    for at in (1.0, 1.02, 1.04, 3.0, 3.02):
        reply.feed(b'data: {"choices": [{"text": " word"}]}\n\n', at)
    assert time_per_token(reply, output_count(reply, 5, None), 5, 0) == (pytest.approx(2.02 / 4), "")
