"""The fields of a completion's chunks, in all the forms that servers give them."""

from __future__ import annotations

import json
from typing import Any

import msgspec
from msgspec import Struct

from evenbench.util.json_files import loads

#: Where a part of a list of content or of reasoning has its text.
TEXT_KEYS = ("text", "thinking", "summary")


class Delta(Struct, gc=False):
    content: str | list[Any] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_text: Any = None
    reasoning_details: Any = None
    thinking: Any = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None
    role: Any = None


class Choice(Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class CompletionDetails(Struct, gc=False):
    reasoning_tokens: int | None = None


class TokenUsage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: CompletionDetails | None = None


class Event(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: TokenUsage | None = None
    error: Any = None
    #: Some servers' errors have only this.
    message: Any = None


def reasoning_of(delta: Delta) -> str:
    # Gateways repeat one text in several of these fields.
    field = delta.reasoning_content or delta.reasoning or delta.reasoning_text or delta.thinking
    text = field if isinstance(field, str) else _text_in(field or delta.reasoning_details)
    if isinstance(delta.content, list):
        text += _text_in([part for part in delta.content if _is_reasoning(part)])
    return text


def answer_of(delta: Delta) -> str:
    """Return the output that is not reasoning: text, a refusal, or the names and arguments of tool calls."""
    text = delta.content or ""
    if isinstance(text, list):
        text = _text_in([part for part in text if not _is_reasoning(part)])
    if delta.tool_calls or delta.function_call:
        calls = [call.get("function") for call in delta.tool_calls or () if isinstance(call, dict)]
        functions = [call for call in (*calls, delta.function_call) if isinstance(call, dict)]
        parts = [function.get(key) for function in functions for key in ("name", "arguments")]
        text += "".join(part for part in parts if isinstance(part, str))
    return (delta.refusal or "") + text


def decode_leniently(data: bytes) -> Event | None:
    """Parse an event that the strict decoder refused.

    A server that cuts a character in two writes bytes or escapes that a strict reader refuses.
    """
    try:
        return msgspec.convert(loads(data.decode(errors="replace")), Event, strict=False)
    except (ValueError, RecursionError):
        return None


def error_message(body: bytes) -> str:
    """Return the message of a server's error, whichever of the usual forms that has."""
    text = body[:100_000].decode(errors="replace").strip()
    try:
        error = loads(text)
    except (ValueError, RecursionError):
        return text
    for key in ("error", "detail", "message"):
        if isinstance(error, dict) and error.get(key):
            error = error[key]
    return error if isinstance(error, str) else json.dumps(error)


def _is_reasoning(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in ("thinking", "reasoning")


def _text_in(value: object, levels: int = 4) -> str:
    """Join the text of a part or of a list of parts. Mistral's thinking is the deepest: parts within a part."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and levels:
        return _text_in(next(filter(None, map(value.get, TEXT_KEYS)), None), levels - 1)
    if isinstance(value, list) and levels:
        return "".join(_text_in(part, levels - 1) for part in value)
    return ""
