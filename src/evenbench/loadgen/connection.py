"""One HTTP/1.1 connection. It does nothing per read but take the time and parse, since that is the hot path."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from evenbench.loadgen.reply import Reply

#: After `[DONE]`, the wait for the end of the body, without which the connection can't be used again.
LINGER_S = 0.05
#: A server that closes later than this after a request is taken to have read it, and failed.
STALE_S = 1.0


class Connection(asyncio.Protocol):
    def __init__(self, on_reply: Callable[[Connection], None]) -> None:
        self._on_reply = on_reply
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = HttpResponseParser(self)
        self._has_head = self._has_length = self._is_complete = self._keeps_alive = self._lingers = False
        self.reply: Reply | None = None
        self.is_open = False
        #: The server closed it after an earlier reply, without saying so, and the next request crossed that.
        self.was_stale = False
        self.sent_at = self.ended_at = 0.0

    def send(self, message: bytes, reply: Reply) -> None:
        self._has_head = self._has_length = self._is_complete = self._keeps_alive = self._lingers = False
        self.reply = reply
        self.sent_at = monotonic()
        self._transport.write(message)

    def close(self) -> None:
        self.is_open = False
        self._transport.abort()

    def give_up(self, kind: str, message: str) -> None:
        if self.reply:
            self.reply.fail(kind, message)
            self._end(monotonic())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.is_open = True

    def data_received(self, data: bytes) -> None:
        now = monotonic()
        reply = self.reply
        pieces = self._pieces
        if reply is None:
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            reply.fail("malformed", f"the reply is not HTTP ({error}): {data[:60]!r}")
        if pieces:
            reply.feed(b"".join(pieces), now)
            pieces.clear()
        if self._is_complete or reply.failure:
            self._end(now)
        elif reply.done and not self._lingers:
            self._lingers = True
            asyncio.get_running_loop().call_later(LINGER_S, self._stop_lingering, reply, now)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        if self.reply:
            if not self._has_head:
                self.was_stale = bool(self.ended_at) and monotonic() - self.sent_at < STALE_S
                self.reply.fail("connection", f"the server closed the connection with no reply ({error or 'EOF'})")
            # A body with neither a length nor chunks ends with its connection.
            self._is_complete = error is None and not self._has_length
            self._end(monotonic())

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._has_length = True
        elif name == b"content-encoding" and self.reply:
            self.reply.set_encoding(value.decode("latin-1"))

    def on_headers_complete(self) -> None:
        if self.reply:
            self.reply.status = self._parser.get_status_code()
            self._has_head = self.reply.status >= 200

    def on_message_complete(self) -> None:
        self._is_complete = self._has_head
        self._keeps_alive = self._parser.should_keep_alive()

    def _stop_lingering(self, reply: Reply, done_at: float) -> None:
        if self.reply is reply:
            self._end(done_at)

    def _end(self, now: float) -> None:
        assert self.reply
        self.reply.close(now, self._is_complete)
        if self.is_open and not (self._is_complete and self._keeps_alive):
            self.close()
        self.ended_at = now
        self._on_reply(self)
