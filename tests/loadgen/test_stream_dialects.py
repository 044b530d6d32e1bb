"""A short stream in each provider's dialect, with made-up content."""

import json

import pytest

from evenbench.loadgen.reply import Reply

DONE = "data: [DONE]\n\n"
TIMINGS = {"cache_n": 0, "prompt_n": 7, "prompt_ms": 70.0, "predicted_n": 2, "predicted_ms": 40.0}


def data(**fields):
    return f"data: {json.dumps({'id': 'a1', 'created': 1, 'model': 'small'} | fields, separators=(',', ':'))}\n\n"


def chat(delta, finish=None, **fields):
    return data(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}], **fields)


def completion(text, finish=None, **fields):
    return data(choices=[{"text": text, "index": 0, "logprobs": None, "finish_reason": finish}], **fields)


def tool_call(index, **function):
    return chat({"tool_calls": [{"index": index, "function": function}]})


def usage(tokens):
    counts = {"prompt_tokens": 7, "completion_tokens": tokens, "total_tokens": 7 + tokens}
    return counts | {"prompt_tokens_details": {"cached_tokens": 6}, "completion_tokens_details": {"audio_tokens": 0}}


OPENAI_ROLE = chat({"role": "assistant", "content": "", "refusal": None})
LLAMA_CPP_CHAT = [chat({"role": "assistant", "content": None}), chat({"content": "Good"}), chat({"content": " day"})]
#: For each its events, the text of each chunk of output, the tokens by its usage, and its finish reason.
STREAMS = {
    "OpenAI, text": (
        [
            OPENAI_ROLE,
            chat({"content": "Good"}),
            chat({"content": " day"}),
            chat({}, "stop"),
            data(choices=[], usage=usage(2)),
        ],
        ["Good", " day"],
        2,
        "stop",
    ),
    "OpenAI, one token": (
        [OPENAI_ROLE, chat({"content": "Go"}), chat({}, "length"), data(choices=[], usage=usage(1))],
        ["Go"],
        1,
        "length",
    ),
    "OpenAI, tool calls": (
        [
            chat({"role": "assistant", "content": None}),
            tool_call(0, name="add", arguments=""),
            tool_call(0, arguments='{"a":'),
            tool_call(0, arguments="1}"),
            tool_call(1, name="stop", arguments=""),
            chat({}, "tool_calls"),
            data(choices=[], usage=usage(15)),
        ],
        ["add", '{"a":', "1}", "stop"],
        15,
        "tool_calls",
    ),
    "DeepSeek, reasoning": (
        [
            chat({"role": "assistant", "content": None, "reasoning_content": ""}, usage=None),
            chat({"content": None, "reasoning_content": "Let"}, usage=None),
            chat({"content": None, "reasoning_content": "'s see"}, usage=None),
            chat({"content": "Four", "reasoning_content": None}, usage=None),
            chat({"content": "", "reasoning_content": None}, "stop", usage=usage(5)),
        ],
        ["Let", "'s see", "Four"],
        5,
        "stop",
    ),
    "llama.cpp, chat": ([*LLAMA_CPP_CHAT, chat({}, "stop", timings=TIMINGS)], ["Good", " day"], None, "stop"),
    "llama.cpp, chat with usage": (
        [*LLAMA_CPP_CHAT, chat({}, "stop"), data(choices=[], usage=usage(3), timings=TIMINGS)],
        ["Good", " day"],
        3,
        "stop",
    ),
    "llama.cpp, completions": (
        [completion(" red"), completion(" fox"), completion("", "length", usage=usage(2), timings=TIMINGS)],
        [" red", " fox"],
        2,
        "length",
    ),
}
#: For each its events, its chunks of output, the tokens by its usage, and its message.
FAILING_STREAMS = {
    "Groq, an error event": (
        [
            chat({"role": "assistant", "content": ""}, x_groq={"seed": 1}),
            chat({"reasoning": "First", "channel": "analysis"}),
            'event: error\ndata: {"error":{"message":"No such tool","type":"invalid_request_error"}}\n\n',
        ],
        1,
        None,
        "No such tool",
    ),
    "OpenRouter, an error in a chunk": (
        [
            ": OPENROUTER PROCESSING\n\n",
            chat({"role": "assistant", "content": "", "reasoning": "First", "reasoning_details": [{"text": "First"}]}),
            chat({"role": "assistant", "content": "", "reasoning": None, "reasoning_details": []}, "length"),
            chat({"role": "assistant", "content": ""}, error={"code": 400, "message": "Too long"}, usage=usage(4)),
            DONE,
        ],
        1,
        4,
        "Too long",
    ),
}


def read(events, size):
    """Feed each event in pieces of `size` bytes, with its position as the time."""
    reply = Reply()
    for moment, event in enumerate(map(str.encode, events)):
        for start in range(0, len(event), size):
            reply.feed(event[start : start + size], moment)
    reply.close(len(events), is_complete=True)
    return reply


@pytest.mark.parametrize("size", [1, 100, 10_000])
@pytest.mark.parametrize("name", STREAMS)
def test_each_dialect_gives_its_output_and_usage(name, size):
    events, texts, tokens, finish_reason = STREAMS[name]
    reply = read([*events, DONE], size)
    assert (reply.failure, reply.texts, reply.chunks, reply.finish_reason) == ("", texts, len(texts), finish_reason)
    assert (reply.usage and reply.usage.completion_tokens) == tokens
    if tokens:
        assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (7, 6)


def test_reasoning_is_timed_as_output_and_the_answer_apart():
    reply = read(STREAMS["DeepSeek, reasoning"][0], 100)
    assert (reply.times, reply.answer_from) == ([1, 2, 3], 2)


@pytest.mark.parametrize("size", [1, 100, 10_000])
@pytest.mark.parametrize("name", FAILING_STREAMS)
def test_each_dialects_error_fails_the_request_with_its_message(name, size):
    events, chunks, tokens, message = FAILING_STREAMS[name]
    reply = read(events, size)
    assert (reply.failure, reply.message, reply.chunks) == ("stream_error", message, chunks)
    assert (reply.usage and reply.usage.completion_tokens) == tokens
