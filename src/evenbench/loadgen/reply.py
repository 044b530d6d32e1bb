"""Reads one reply, streamed or whole, and notes when its output came."""

from __future__ import annotations

import codecs
import zlib

import msgspec

from evenbench.loadgen.events import Delta, Event, TokenUsage, answer_of, decode_leniently, error_message, reasoning_of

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


#: Lets zlib tell the two formats by their first bytes.
GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
LF, CR = b"\n\r"
_decode = msgspec.json.Decoder(Event).decode


class Reply:
    """Parses one reply. Feed it the body as it arrives, and `close` it."""

    __slots__ = (
        "_event_name",
        "_inflater",
        "_is_document",
        "_open_event",
        "_rest",
        "_was_cr",
        "answer_from",
        "blanks",
        "done",
        "failure",
        "finish_reason",
        "finished_at",
        "first_event",
        "message",
        "status",
        "texts",
        "times",
        "usage",
    )

    def __init__(self) -> None:
        self.status = 200
        #: Of each chunk with output. Chunks that share a read share one time.
        self.times: list[float] = []
        self.texts: list[str] = []
        #: The position of the first of those that was not reasoning.
        self.answer_from: int | None = None
        #: When chunks with an empty text came, which may be special tokens.
        self.blanks: list[float] = []
        self.usage: TokenUsage | None = None
        self.finish_reason: str | None = None
        self.finished_at: float | None = None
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
        self._inflater: zlib._Decompress | None = None
        #: Empty for the default, `message`.
        self._event_name = b""

    @property
    def chunks(self) -> int:
        return len(self.times)

    @property
    def is_streamed(self) -> bool:
        return self._is_document is False

    def fail(self, kind: str, message: str) -> None:
        if not self.failure:
            self.failure = kind
            self.message = " ".join(message[: 10 * MAX_MESSAGE].split())[:MAX_MESSAGE] or "it gave no cause"

    def set_encoding(self, encoding: str) -> None:
        """Take the body's `Content-Encoding`. None is asked for, but some gateways compress regardless."""
        encoding = encoding.strip().lower()
        if encoding in ("gzip", "x-gzip", "deflate"):
            self._inflater = zlib.decompressobj(GZIP_OR_ZLIB)
        elif encoding not in ("", "identity"):
            self.fail("malformed", f"the reply is compressed with {encoding[:20]}. Have it sent as it is, or with gzip")

    def feed(self, data: bytes, now: float) -> None:
        if self._inflater:
            data = self._inflate(self._inflater, data)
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
            self.fail(_http_failure(self.status), f"HTTP {self.status}: {error_message(self._rest)}".removesuffix(": "))
        elif not is_complete and not self.done:
            self.fail("cut", f"the connection ended in the middle of the reply, after {self.chunks} chunks")
        elif self._is_document:
            self._read_document(self._rest, now)
        else:
            if (
                self._rest.startswith(b"data:")
                and self._rest[5:].strip() != b"[DONE]"
                and not decode_leniently(self._rest[5:])
            ):
                self.fail("cut", f"the stream ended in the middle of an event, after {self.chunks} chunks")
            self._read_lines([self._rest, b""], now)
            if not self.chunks and not self.finish_reason:
                self.fail("malformed" if self.done or not self.first_event else "cut", "the stream held no completion")
            elif not self.done and not self.finish_reason:
                self.fail("cut", f"the stream ended after {self.chunks} chunks, with no finish reason and no [DONE]")

    def _read_document(self, data: bytes, now: float) -> None:
        event = decode_leniently(data)
        if event and (event.choices or event.error or event.message):
            self._take(event, data, now)
        else:
            self.fail("malformed", f"the reply is no completion: {error_message(data)}")

    def _inflate(self, inflater: zlib._Decompress, data: bytes) -> bytes:
        inflated = b""
        try:
            while data and len(inflated) < MAX_EVENT_BYTES:
                if inflater.eof:  # Some gateways compress each piece on its own.
                    inflater = self._inflater = zlib.decompressobj(GZIP_OR_ZLIB)
                inflated += inflater.decompress(data, MAX_EVENT_BYTES)
                data = inflater.unused_data or inflater.unconsumed_tail
        except zlib.error as error:
            self.fail("malformed", f"the reply is not compressed as its header says ({error})")
        if len(inflated) >= MAX_EVENT_BYTES:
            self.fail("malformed", f"a compressed piece unpacks to over the limit of {MAX_EVENT_BYTES >> 20} MiB")
        return b"" if self.failure else inflated

    def _read_lines(self, lines: list[bytes], now: float) -> None:
        for line in lines:
            if not line:
                if self._open_event:
                    self._end_open_event(now)
                self._event_name = b""
            elif line.startswith(b"data:"):
                data = line[5:]
                if self._event_name:
                    self._read_named(data, now)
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
                    event = decode_leniently(data)
                if event is None and data.count(b"\n") >= MAX_EVENT_LINES:
                    self.fail("malformed", f"an event is not a chunk of a completion: {error_message(data)}")
                    return
                if event is None:
                    self._open_event = data  # An event may go on over several lines.
                else:
                    self._take(event, data, now)
            elif line.startswith(b"event:"):
                name = line[6:].strip()
                self._event_name = b"" if name == b"message" else name
            elif line.startswith((b"error:", b'{"error"')):
                self.fail("stream_error", error_message(line.removeprefix(b"error:")))

    def _end_open_event(self, now: float) -> None:
        data, self._open_event = self._open_event, b""
        if self._event_name:  # Its name came after its data.
            self._read_named(data, now)
        else:
            self.fail("malformed", f"an event is not a chunk of a completion: {error_message(data)}")

    def _take(self, event: Event, data: bytes, now: float) -> None:
        if not self.first_event:
            self.first_event = data
        if event.usage is not None:
            self.usage = event.usage
        if event.error or (event.message and not event.choices):
            self.fail("stream_error", error_message(data))
        if not event.choices:
            return
        choice = event.choices[0]
        if choice.finish_reason:
            self.finish_reason = choice.finish_reason
            self.finished_at = self.finished_at or now
            if choice.finish_reason in ("error", "abort"):
                self.fail("stream_error", f"the finish reason is {choice.finish_reason!r}")
        delta = choice.delta or choice.message
        text = choice.text if delta is None else delta.content
        # Nearly every chunk takes one of the first two ways, which do no more than note the time and the text.
        if text and self.answer_from is not None and type(text) is str:
            self.times.append(now)
            self.texts.append(text)
        elif delta and not (text or delta.tool_calls) and (delta.reasoning_content or delta.reasoning):
            self.times.append(now)
            thought = delta.reasoning_content or delta.reasoning
            self.texts.append(thought if type(thought) is str else reasoning_of(delta))
        elif delta or text is not None:
            self._take_other(delta or Delta(text), now)

    def _take_other(self, delta: Delta, now: float) -> None:
        """Take the answer's first chunk, reasoning in a rarer field, a tool call, or a chunk with no output."""
        reasoning = reasoning_of(delta)
        answer = answer_of(delta)
        if answer or delta.tool_calls or delta.function_call:
            if self.answer_from is None:
                self.answer_from = len(self.times)
        elif not reasoning:
            is_greeting = delta.role and not self.times
            if delta.content == "" and self.finished_at is None and not is_greeting:
                self.blanks.append(now)
            return
        self.times.append(now)
        self.texts.append(reasoning + answer)

    def _read_named(self, data: bytes, now: float) -> None:
        """Read the data of an event with a name. One such as `ping` is no chunk, but some servers name their chunks."""
        if self._event_name == b"error":
            self.fail("stream_error", error_message(data))
            return
        event = decode_leniently(data)
        if event and (event.choices or event.usage or event.error):
            self._take(event, data, now)
        elif data.strip() == b"[DONE]":
            self.done = True


def _http_failure(status: int) -> str:
    if status == 429:
        return "http_429"
    return "http_5xx" if status >= 500 else "http_4xx"
