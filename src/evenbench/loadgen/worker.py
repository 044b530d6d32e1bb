"""A process that sends its share of a load. It reads its spec from stdin, and ends when that is closed."""

from __future__ import annotations

import asyncio
import errno
import gc
import math
import mmap
import os
import socket
import ssl
import sys
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import msgspec
import uvloop

from evenbench.loadgen.connection import Connection
from evenbench.loadgen.protocol import LoadSpec, SharedCounters, WorkerResult
from evenbench.loadgen.proxy import tunnel
from evenbench.loadgen.recorder import Recorder, bins_of
from evenbench.loadgen.reply import Reply
from evenbench.loadgen.scores import reply_to
from evenbench.loadgen.target import CompletionRequest
from evenbench.loadgen.untimed import CONNECT_S, ENDLESS, endless_message, stall_message
from evenbench.system.process.descriptors import lift_file_limit

#: The loop's timers count whole milliseconds.
TIMER_S = 0.001
TICK_S = 0.02
WATCH_S = 0.2
#: Servers close idle connections after 2 s or more, and a request that met the closing would fail.
IDLE_S = 1.0
#: A closed loop would otherwise hammer a server that fails at once.
AFTER_FAILURE_S = 0.05
MOST_UNREACHABLE = 20
#: Above this many chunks a second, waking for each costs more than reading it. The loop then naps between its turns.
CROWDED_PER_S = 10_000
NAP_S = 0.0002
CLIENT_LIMITS = {
    errno.EMFILE: "open files. Raise the hard limit of `ulimit -n`, or give more `processes`",
    errno.ENFILE: "open files in the whole system. Raise fs.file-max",
    errno.EADDRNOTAVAIL: "local ports. Widen net.ipv4.ip_local_port_range, or load from several machines",
    errno.ENOBUFS: "socket buffers. Load from several machines",
}


class Pending(NamedTuple):
    number: int
    request: CompletionRequest
    due: float
    #: How long after it was due it was begun.
    late_s: float


class Worker:
    def __init__(self, spec: LoadSpec, folder: Path) -> None:
        self._spec = spec
        self._shared = SharedCounters(folder)
        self._loop = asyncio.get_running_loop()
        target = spec.target
        headers = "".join(f"{name}: {value}\r\n" for name, value in target.headers.items())
        self._head = f"POST {target.request_path(target.path)} HTTP/1.1\r\n{headers}Content-Length: ".encode()
        self._tls = ssl.create_default_context() if target.address.tls else None
        self._host = _reachable_address(*target.peer)
        if spec.concurrency is None:
            with (folder / "schedule").open("rb") as file:
                self._schedule = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
        spec.prompts.request(0)  # Reads its file now, and not on the clock.
        self._idle: deque[Connection] = deque()
        self._reuses_connections = target.reuses_connections
        self._busy: dict[Connection, Pending] = {}
        self._connecting: set[asyncio.Task[None]] = set()
        #: Requests that are under way, or slots of a closed loop.
        self._in_flight = 0
        self._unreachable_in_a_row = 0
        self._is_done_sending = False
        self._is_crowded = False
        self._naps = False
        self._chunks_ended = self._chunks_seen = 0
        self._lags: Counter[int] = Counter()
        self._client_limit: str | None = None
        self._ended = self._loop.create_future()
        self._recorder = Recorder(spec, folder / f"{os.getpid()}.rows")

    async def run(self) -> WorkerResult:
        common = self._shared.common
        self._loop.set_exception_handler(self._crash)
        with self._shared:
            self._rank = int(common[SharedCounters.WORKERS])
            common[SharedCounters.WORKERS] += 1
            if common[SharedCounters.WORKERS] == self._spec.workers:
                common[SharedCounters.START] = monotonic()
        self._recorder.counters = self._shared.of_worker(self._rank)
        while not common[SharedCounters.START]:
            await asyncio.sleep(0.001)
        self._deadline = common[SharedCounters.START] + (self._spec.duration_s or math.inf)
        self._cpu_before = time.process_time()
        self._next_watch = 0.0
        if self._spec.concurrency is None:
            self._arrive(self._claim())
        self._tick(monotonic())
        await self._ended
        recorder = self._recorder
        recorder.close()
        cpu_s = time.process_time() - self._cpu_before
        return WorkerResult(
            dict(recorder.gaps), recorder.zero_gaps, dict(self._lags), cpu_s, recorder.messages, self._client_limit
        )

    def _claim(self) -> int | None:
        """Take the next request's number, with its later turns. A busy worker comes less often, which balances them."""
        common = self._shared.common
        with self._shared:
            index = int(common[SharedCounters.NEXT])
            if index < self._spec.requests and not common[SharedCounters.STOP] and monotonic() < self._deadline:
                common[SharedCounters.NEXT] = index + self._spec.turns
                return index
        self._is_done_sending = True
        return None

    def _arrive(self, index: int | None) -> None:
        """The open loop: send each request when it is due, whatever became of the others."""
        while index is not None and not self._is_done_sending:
            row = 3 * (index // self._spec.turns)
            seconds, input_tokens, output_tokens = self._schedule[row : row + 3]
            due = self._shared.common[SharedCounters.START] + seconds
            wait = due - monotonic()
            if wait > 0:
                # The timer's last step is waited out turn by turn.
                self._loop.call_later(max(0, wait - TIMER_S), self._arrive, index)
                return
            self._in_flight += 1
            self._send(index, self._spec.prompts.request(index, int(input_tokens), int(output_tokens)), due)
            index = self._claim()
            if wait < -TICK_S:
                self._loop.call_soon(self._arrive, index)  # Far behind, it must still read its replies.
                return

    def _use_slot(self) -> None:
        """The closed loop: send the slot's next request, or hand the slot to a worker that has joined."""
        index = self._claim() if self._in_flight <= self._share_of_slots() else None
        if index is not None:
            self._send(index, self._spec.prompts.request(index), None)
            return
        with self._shared:
            self._shared.common[SharedCounters.FREE_SLOTS] += 1
        self._in_flight -= 1

    def _take_slots(self) -> None:
        common = self._shared.common
        with self._shared:
            taken = max(0, min(int(common[SharedCounters.FREE_SLOTS]), self._share_of_slots() - self._in_flight))
            common[SharedCounters.FREE_SLOTS] -= taken
            self._is_done_sending |= common[SharedCounters.NEXT] >= self._spec.requests or monotonic() >= self._deadline
        for _ in range(taken):
            self._in_flight += 1
            self._loop.call_soon(self._use_slot)

    def _share_of_slots(self) -> int:
        workers = int(self._shared.common[SharedCounters.WORKERS])
        return ((self._spec.concurrency or 0) + workers - 1 - self._rank) // workers

    def _send(self, number: int, request: CompletionRequest, due: float | None) -> None:
        message = self._message(request)
        now = monotonic()
        due = due or now
        pending = Pending(number, request, due, now - due)
        while self._idle and self._reuses_connections:
            connection = self._idle.pop()
            if connection.is_open and now - connection.ended_at < IDLE_S:
                self._busy[connection] = pending
                connection.send(message, reply_to(request))
                return
            connection.close()
        self._send_on_new_connection(message, pending)

    def _message(self, request: CompletionRequest) -> bytes:
        body = msgspec.json.encode(self._spec.target.body(request))
        return b"%b%d\r\n\r\n%b" % (self._head, len(body), body)

    def _send_on_new_connection(self, message: bytes, pending: Pending) -> None:
        task = self._loop.create_task(self._connect(message, pending))
        self._connecting.add(task)
        task.add_done_callback(self._connected)

    async def _connect(self, message: bytes, pending: Pending) -> None:
        target = self._spec.target
        reply = reply_to(pending.request)
        connection = Connection(self._on_reply)
        tls: dict[str, Any] = {"ssl": self._tls, "server_hostname": target.address.host} if self._tls else {}
        try:
            async with asyncio.timeout(target.stall_s):
                if target.proxy and tls:
                    sock = await tunnel(target.proxy, self._host, target.address.host, target.address.port)
                    await self._loop.create_connection(lambda: connection, sock=sock, **tls)
                else:
                    await self._loop.create_connection(lambda: connection, self._host, target.peer[1], **tls)
        except OSError as error:
            if error.errno in CLIENT_LIMITS:
                self._client_limit = CLIENT_LIMITS[error.errno]
                self._shared.common[SharedCounters.STOP] = 1
            reply.fail("unreachable", f"no connection: {error.strerror or str(error) or 'timed out'}")
        if connection.is_open:
            self._busy[connection] = pending
            connection.send(message, reply)
        else:
            reply.fail("connection", "the server closed the connection at once")
            self._finish(pending, reply, monotonic())

    def _connected(self, task: asyncio.Task[None]) -> None:
        self._connecting.discard(task)
        if not task.cancelled():
            task.result()

    def _on_reply(self, connection: Connection) -> None:
        reply = connection.reply
        connection.reply = None
        assert reply
        if connection.was_stale:
            self._reuses_connections = False
            pending = self._busy.pop(connection)
            self._send_on_new_connection(self._message(pending.request), pending)
            return
        if not self._reuses_connections:
            connection.close()
        elif connection.is_open:
            self._idle.append(connection)
        self._finish(self._busy.pop(connection), reply, connection.ended_at)

    def _finish(self, pending: Pending, reply: Reply, ended: float) -> None:
        self._recorder.add(
            pending.request, pending.number % self._spec.turns, reply, pending.due, pending.late_s, ended
        )
        self._chunks_ended += reply.chunks
        self._unreachable_in_a_row = self._unreachable_in_a_row + 1 if reply.failure == "unreachable" else 0
        if self._unreachable_in_a_row >= MOST_UNREACHABLE:
            self._shared.common[SharedCounters.STOP] = 1
        wait_s = AFTER_FAILURE_S if reply.failure else 0.0
        following = pending.number + 1
        if following % self._spec.turns and following < self._spec.requests:
            wait_s = min(max(wait_s, self._spec.prompts.pause_before(following)), self._deadline - ended)
            self._loop.call_later(max(0, wait_s), self._continue, following)
        elif self._spec.concurrency is None:
            self._in_flight -= 1
        elif wait_s:
            self._loop.call_later(wait_s, self._use_slot)
        else:
            self._use_slot()

    def _continue(self, number: int) -> None:
        """Send a conversation's next turn. Its history is fixed, so it goes on after a failure too."""
        # A timer that was set for the deadline may ring a little before it.
        if monotonic() + TIMER_S < self._deadline and not self._shared.common[SharedCounters.STOP]:
            self._send(number, self._spec.prompts.request(number), None)
        else:
            self._is_done_sending = True
            self._in_flight -= 1

    def _tick(self, due: float) -> None:
        """Publish counters, take free slots and end when all is done.

        A tick's lateness is recorded, since it is how long any reply may have waited to be read.
        """
        now = monotonic()
        self._lags.update(bins_of([max(now - due, 1e-6)]))
        self._recorder.counters[SharedCounters.CPU_S] = time.process_time() - self._cpu_before
        self._is_done_sending |= bool(self._shared.common[SharedCounters.STOP])
        if not self._is_done_sending and self._in_flight < max(1, self._share_of_slots()) and self._spec.concurrency:
            self._take_slots()
        if now >= self._next_watch:
            self._next_watch = now + WATCH_S
            self._watch(now)
        if self._is_done_sending and not self._in_flight:
            self._ended.set_result(None)
        else:
            self._loop.call_later(TICK_S, self._tick, monotonic() + TICK_S)

    def _watch(self, now: float) -> None:
        """Give up stalled and endless replies, close idle connections, and decide whether to nap."""
        target = self._spec.target
        chunks = self._chunks_ended
        for connection, pending in list(self._busy.items()):
            if reply := connection.reply:
                chunks += reply.chunks
                last_output = reply.times[-1] if reply.times else connection.sent_at
                if now - last_output > target.stall_s:
                    connection.give_up("stall", stall_message(target))
                elif reply.chunks > ENDLESS * pending.request.max_tokens + 1000:
                    connection.give_up("endless", endless_message(pending.request))
        while self._idle and now - self._idle[0].ended_at > IDLE_S:
            self._idle.popleft().close()
        self._is_crowded = chunks - self._chunks_seen > CROWDED_PER_S * WATCH_S
        self._chunks_seen = chunks
        if not self._naps:
            self._nap(time.thread_time())

    def _nap(self, woke_cpu_s: float) -> None:
        """Sleep between the loop's turns while chunks come too fast to wake for each.

        Only after a short turn, so that a worker which is behind loses no time.
        """
        self._naps = self._is_crowded
        if self._naps:
            if time.thread_time() - woke_cpu_s < 2 * NAP_S:
                time.sleep(NAP_S)
            self._loop.call_soon(self._nap, time.thread_time())

    def _crash(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """End the worker with a callback's exception, which the loop would only log while the load hung."""
        if not self._ended.done():
            self._ended.set_exception(context.get("exception") or RuntimeError(context["message"]))


def _reachable_address(host: str, port: int) -> str:
    """Resolve the name once, to an address that takes connections.

    `localhost` often has an IPv6 address first, on which nothing listens.
    """
    with suppress(OSError):
        addresses = list(dict.fromkeys(str(found[4][0]) for found in socket.getaddrinfo(host, port)))
        if len(addresses) > 1:
            with socket.create_connection((host, port), CONNECT_S) as connection:
                return str(connection.getpeername()[0])
        return addresses[0]
    return host


async def _work(folder: Path) -> None:
    spec = msgspec.json.decode(sys.stdin.buffer.readline(), type=LoadSpec)
    asyncio.get_running_loop().add_reader(0, os._exit, 1)
    worker = Worker(spec, folder)
    gc.freeze()  # A full collection would walk every imported module, in the middle of somebody's stream.
    (folder / f"{os.getpid()}.result").write_bytes(msgspec.json.encode(await worker.run()))
    os._exit(0)


if __name__ == "__main__":
    lift_file_limit()
    uvloop.run(_work(Path(sys.argv[1])))
