"""Replies as servers really send them, however the network cuts them up."""

import json
import random

import pytest
from support import shared_file

from evenbench.loadgen.reply import MAX_EVENT_BYTES, Reply


def event(finish=None, **delta):
    return "data: " + json.dumps({"choices": [{"delta": delta, "finish_reason": finish}]}, ensure_ascii=False) + "\n\n"


USAGE = 'data: {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 4}}\n\n'
WORDS = event(role="assistant", content="") + event(content="Grüße") + event(content=" 🌍🌍")
WHOLE = WORDS + event("length") + USAGE + "data: [DONE]\n\n"


def read(data, size=None, is_complete=True):
    reply, data = Reply(), data.encode() if isinstance(data, str) else data
    for start in range(0, len(data), size or len(data)):
        reply.feed(data[start : start + (size or len(data))], start)
    reply.close(len(data), is_complete)
    return reply


@pytest.mark.parametrize("size", [1, 2, 3, 7, None])
@pytest.mark.parametrize(
    "stream",
    [
        WHOLE,
        WHOLE.replace("\n", "\r\n"),
        WHOLE.replace("\n", "\r"),
        WHOLE.replace("data: ", "data:"),
        WHOLE.replace("\n\n", "\n"),
        WHOLE.replace("\n\n", "\n\n: ping\n\nid: 1\nevent: message\n"),
        WHOLE.replace('"choices": ', '"choices":\ndata: '),
        WHOLE.removesuffix("\n\ndata: [DONE]\n\n"),
        "\ufeff" + WHOLE,
        WHOLE.replace("data: ", 'event: ping\ndata: 10:00\n\nevent: ping\ndata: {"message": "alive"}\n\ndata: '),
        WHOLE.replace("data: ", "data: 10:00\nevent: ping\n\nevent: chunk\ndata: "),
    ],
    ids=[
        *("plain", "crlf", "cr", "no space", "no blank lines", "comments", "several lines", "no done", "bom"),
        *("pings", "named chunks"),
    ],
)
def test_every_wording_of_a_stream_reads_alike(stream, size):
    reply = read(stream, size)
    assert (reply.failure, reply.texts, reply.usage.completion_tokens) == ("", ["Grüße", " 🌍🌍"], 4)


def test_a_role_alone_is_not_the_first_token():
    assert read(WHOLE, 1).times[0] > WHOLE.encode().index("Grüße".encode())


def test_reasoning_and_tool_calls_are_output_and_the_answer_is_timed_apart():
    call = {"function": {"name": "look", "arguments": "{}"}}
    reply = read(event(reasoning_content="Hm") + event(reasoning="m") + event("tool_calls", tool_calls=[call]), 1)
    assert (reply.failure, reply.chunks, reply.answer_from) == ("", 3, 2)


@pytest.mark.parametrize(
    ("stream", "kind", "words"),
    [
        (WORDS + 'data: {"error": {"message": "No memory"}}\n\ndata: [DONE]\n\n', "stream_error", "No memory"),
        (WORDS + "event: error\ndata: overloaded\n\n", "stream_error", "overloaded"),
        (WORDS + event("abort") + "data: [DONE]\n\n", "stream_error", "abort"),
        (WORDS, "cut", "no finish reason"),
        (WORDS + event("stop") + USAGE[:30], "cut", "middle of an event"),
        (WORDS + "data: {nonsense}\n\n" + event("stop"), "malformed", "nonsense"),
        ("data: [DONE]\n\n", "malformed", "no completion"),
        ("<html>Sign in</html>", "malformed", "Sign in"),
        ("data: " + "[" * 100_000 + "\n\n", "malformed", "not a chunk"),
        ("data: " + "x" * MAX_EVENT_BYTES, "malformed", "limit"),
    ],
    ids=range(10),
)
def test_a_broken_stream_fails_with_its_cause(stream, kind, words):
    reply = read(stream)
    assert reply.failure == kind
    assert words in reply.message


def test_lines_that_never_make_an_event_fail_before_the_stream_ends():
    reply = Reply()
    reply.feed(b"data: word\n" * 1000, 0)
    assert reply.failure == "malformed"


def test_damaged_bytes_never_raise_and_never_add_output():
    dice = random.Random(0)
    for _ in range(3000):
        data = bytearray(WHOLE.encode())
        for _ in range(dice.randint(1, 3)):
            start = dice.randrange(len(data))
            data[start : start + dice.randint(0, 9)] = dice.choice([b"", b"\xff", b"\n", b"null", b"[", b'"', b"1"])
        assert read(bytes(data), dice.choice([5, None])).chunks <= 3


@pytest.mark.parametrize("size", [1, 100, None])
@pytest.mark.parametrize(
    ("name", "chunks", "tokens", "failure"),
    [
        ("openai-text", 30, 30, ""),
        ("openai-one-token", 1, 1, ""),
        ("openai-tool-calls", 22, 60, ""),
        ("deepseek-reasoning", 209, 212, ""),
        ("groq-error-event", 93, None, "stream_error"),
        ("openrouter-error-in-chunk", 2, 10, "stream_error"),
    ],
)
def test_providers_recorded_streams(name, chunks, tokens, failure, size):
    reply = read(shared_file(f"data/logs/sse/{name}.sse").read_bytes(), size)
    assert (reply.chunks, reply.usage and reply.usage.completion_tokens, reply.failure) == (chunks, tokens, failure)


@pytest.mark.parametrize("name", ["chat", "chat_usage", "completions", "completions_usage"])
def test_llama_cpps_recorded_streams(name):
    reply = read(shared_file(f"data/sse/llamacpp_{name}.sse").read_bytes(), 3)
    assert (reply.failure, reply.usage is None) == ("", name == "chat")
    assert 0 < reply.chunks <= (reply.usage.completion_tokens if reply.usage else reply.chunks)
