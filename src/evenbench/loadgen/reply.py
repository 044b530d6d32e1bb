"""Reads one reply, streamed or whole, and notes when its output came."""

from __future__ import annotations

import codecs
import json
from typing import Any

import msgspec
from msgspec import Struct

from evenbench.util.json_files import loads

MAX_EVENT_BYTES = 2**24
#: An event over several lines is parsed again at each.
MAX_EVENT_LINES = 200
MAX_MESSAGE = 300
#: Why a request fails. A row stores the position, where 0 is success.
FAILURE_KINDS = (
    "",
    "unreachable",
    "connection",
    "http_429",
    "http_4xx",
    "http_5xx",
    "stream_error",
    "cut",
    "stall",
    "endless",
    "malformed",
)


class Delta(Struct, gc=False):
    content: str | list[Any] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None


class Choice(Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class TokenUsage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None


class Event(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: TokenUsage | None = None
    error: Any = None
    #: Some servers' errors have only this.
    message: Any = None


LF, CR = b"\n\r"
_decode = msgspec.json.Decoder(Event).decode


class Reply:
    """Parses one reply. Feed it the body as it arrives, and `close` it."""

    __slots__ = (
        "_is_document",
        "_is_error",
        "_open_event",
        "_rest",
        "_was_cr",
        "answer_at",
        "chunks",
        "done",
        "failure",
        "finish_reason",
        "first_event",
        "message",
        "reasoned",
        "status",
        "texts",
        "times",
        "usage",
    )

    def __init__(self, keep_text: bool = False) -> None:
        self.status = 200
        #: When output came. Chunks that share a read share one time.
        self.times: list[float] = []
        self.chunks = 0
        #: When the first output came that was not reasoning.
        self.answer_at: float | None = None
        self.reasoned = False
        self.texts: list[str] | None = [] if keep_text else None
        self.usage: TokenUsage | None = None
        self.finish_reason: str | None = None
        self.first_event = b""
        #: True after `[DONE]`.
        self.done = False
        self.failure = self.message = ""
        #: None until the first byte shows whether this is one JSON document or a stream of events.
        self._is_document: bool | None = None
        #: The unfinished last line, or all of a whole document so far.
        self._rest = b""
        #: The data of an event that may go on in the next line.
        self._open_event = b""
        self._was_cr = False
        self._is_error = False

    @property
    def is_streamed(self) -> bool:
        return self._is_document is False

    def fail(self, kind: str, message: str) -> None:
        if not self.failure:
            self.failure = kind
            self.message = " ".join(message[: 10 * MAX_MESSAGE].split())[:MAX_MESSAGE] or "it gave no cause"

    def feed(self, data: bytes, now: float) -> None:
        if self._rest:
            data = self._rest + data
        if self._is_document is None:
            data = data.removeprefix(codecs.BOM_UTF8).lstrip()
            if codecs.BOM_UTF8.startswith(data):
                self._rest = data
                return
            self._is_document = self.status != 200 or data.startswith((b"{", b"<", b"["))
        if self._is_document:
            self._rest = data
        elif data:
            lines = data.splitlines()
            if self._was_cr and data[0] == LF:
                del lines[0]  # The other half of a CRLF.
            self._was_cr = data[-1] == CR
            self._rest = b"" if self._was_cr or data[-1] == LF else lines.pop()
            self._read_lines(lines, now)
        if len(self._rest) + len(self._open_event) > MAX_EVENT_BYTES:
            self.fail("malformed", f"an event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")

    def close(self, now: float, is_complete: bool) -> None:
        """Read what is left, and decide whether the reply failed.

        `is_complete` is false if the connection ended before HTTP said that the body had.
        """
        if self.status != 200:
            self.fail(
                _http_failure(self.status), f"HTTP {self.status}: {_error_message(self._rest)}".removesuffix(": ")
            )
        elif not is_complete and not self.done:
            self.fail("cut", f"the connection ended in the middle of the reply, after {self.chunks} chunks")
        elif self._is_document:
            event = _decode_leniently(self._rest)
            if event and (event.choices or event.error or event.message):
                self._take(event, self._rest, now)
            else:
                self.fail("malformed", f"the reply is no completion: {_error_message(self._rest)}")
        else:
            if (
                self._rest.startswith(b"data:")
                and self._rest[5:].strip() != b"[DONE]"
                and not _decode_leniently(self._rest[5:])
            ):
                self.fail("cut", f"the stream ended in the middle of an event, after {self.chunks} chunks")
            self._read_lines([self._rest, b""], now)
            if not self.chunks and not self.finish_reason:
                self.fail("malformed" if self.done or not self.first_event else "cut", "the stream held no completion")
            elif not self.done and not self.finish_reason:
                self.fail("cut", f"the stream ended after {self.chunks} chunks, with no finish reason and no [DONE]")

    def _read_lines(self, lines: list[bytes], now: float) -> None:
        for line in lines:
            if not line:
                if self._open_event:
                    self.fail(
                        "malformed", f"an event is not a chunk of a completion: {_error_message(self._open_event)}"
                    )
                self._is_error = False
            elif line.startswith(b"data:"):
                data = line[5:]
                if self._is_error:
                    self.fail("stream_error", _error_message(data))
                    continue
                if self._open_event:
                    data = self._open_event + b"\n" + data
                    self._open_event = b""
                # Read at once, without waiting for the blank line, which some servers never send.
                try:
                    event: Event | None = _decode(data)
                except (ValueError, RecursionError):
                    if data.strip() in (b"[DONE]", b""):
                        self.done |= bool(data.strip())
                        continue
                    event = _decode_leniently(data)
                if event is None and data.count(b"\n") >= MAX_EVENT_LINES:
                    self.fail("malformed", f"an event is not a chunk of a completion: {_error_message(data)}")
                    return
                if event is None:
                    self._open_event = data  # An event may go on over several lines.
                else:
                    self._take(event, data, now)
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif line.startswith((b"error:", b'{"error"')):
                self.fail("stream_error", _error_message(line.removeprefix(b"error:")))

    def _take(self, event: Event, data: bytes, now: float) -> None:
        if not self.first_event:
            self.first_event = data
        if event.usage is not None:
            self.usage = event.usage
        if event.error or (event.message and not event.choices):
            self.fail("stream_error", _error_message(data))
        if not event.choices:
            return
        choice = event.choices[0]
        if choice.finish_reason:
            self.finish_reason = choice.finish_reason
            if choice.finish_reason in ("error", "abort"):
                self.fail("stream_error", f"the finish reason is {choice.finish_reason!r}")
        delta = choice.delta or choice.message
        text = choice.text if delta is None else delta.content
        if text or (delta and (delta.tool_calls or delta.function_call or delta.refusal)):
            if self.answer_at is None:
                self.answer_at = now
        elif delta and (delta.reasoning_content or delta.reasoning):
            self.reasoned = True
        else:
            return  # Only a role, a finish reason or usage.
        self.chunks += 1
        if not self.times or self.times[-1] != now:
            self.times.append(now)
        if self.texts is not None:
            self.texts.append(_text_of(delta) if delta else str(text))


def _http_failure(status: int) -> str:
    if status == 429:
        return "http_429"
    return "http_5xx" if status >= 500 else "http_4xx"


def _text_of(delta: Delta) -> str:
    calls = [call.get("function") for call in delta.tool_calls or () if isinstance(call, dict)] + [delta.function_call]
    parts = [delta.reasoning_content or delta.reasoning, delta.refusal]
    if isinstance(delta.content, list):
        parts += [part.get("text") if isinstance(part, dict) else part for part in delta.content]
    else:
        parts.append(delta.content)
    parts += [call.get(key) for call in calls if isinstance(call, dict) for key in ("name", "arguments")]
    return "".join(part for part in parts if isinstance(part, str))


def _decode_leniently(data: bytes) -> Event | None:
    """Parse an event that the strict decoder refused.

    A server that cuts a character in two writes bytes or escapes that a strict reader refuses.
    """
    try:
        return msgspec.convert(loads(data.decode(errors="replace")), Event, strict=False)
    except (ValueError, RecursionError):
        return None


def _error_message(body: bytes) -> str:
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
