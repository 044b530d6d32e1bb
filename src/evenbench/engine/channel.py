"""The harness's end of the trial protocol: JSON lines on a Unix socket, one connection per process."""

from __future__ import annotations

import json
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeFloat, ValidationError

from evenbench.engine.failures import AttachError, TrialError
from evenbench.records.journal import Count, JournalRow
from evenbench.records.metrics import Better
from evenbench.records.sources import Imports
from evenbench.trial import PROTOCOL

MAX_LINE_BYTES = 1 << 20
#: Far below the depth at which a stored trial could no longer be read.
MAX_FACT_DEPTH = 20


def _shallow(value: Any, levels: int = MAX_FACT_DEPTH) -> Any:
    if not levels:
        raise ValueError(f"nested deeper than {MAX_FACT_DEPTH} levels")
    members = list(value.values()) if isinstance(value, dict) else value
    if isinstance(members, list):
        for member in members:
            _shallow(member, levels - 1)
    return value


class Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    v: int = Field(ge=PROTOCOL, le=PROTOCOL)
    event: Literal["begin", "pause", "end", "done", "report", "describe", "mark", "pace", "parent"]
    rank: Count = 0
    ranks: int = Field(1, ge=1, le=100_000)
    pid: int | None = None
    weights: bool = False
    sync: bool = False
    predict: bool = False
    total: Count | None = None
    facts: Annotated[dict[str, Any], AfterValidator(_shallow)] = {}
    step: Count = 0
    steps: Count = 0
    seconds: float = Field(0, ge=0)
    skipped_s: float = Field(0, ge=0)
    breaks: Count = 0
    attached: bool = False
    can_set: bool = False
    gradient_norm: float | None = None
    rows: list[JournalRow] = []
    imports: Imports | None = None
    #: None stands for a value that is not finite.
    figures: dict[str, float | None] = {}
    better: dict[str, Better] = {}
    not_finite: list[str] = []
    error: str | None = None
    name: str = Field("", max_length=40)
    size_bytes: Count = 0
    #: By the sender's monotonic clock.
    at: float | None = None
    host: str = Field("", max_length=300)
    step_s: list[NonNegativeFloat] = Field([], max_length=100)
    own_s: list[NonNegativeFloat] = Field([], max_length=100)
    call_s: list[NonNegativeFloat] = Field([], max_length=1000)


class Channel:
    def __init__(self, path: Path) -> None:
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen(1024)
        self._listener.setblocking(False)
        self._unread: dict[socket.socket, bytes] = {}
        #: The connection of each rank whose loop has begun.
        self.ranks: dict[int, socket.socket] = {}
        self._begun: dict[int, Message] = {}
        #: The process that last said that it forks, and its connection.
        self.parent_pid: int | None = None
        self._parent: socket.socket | None = None
        #: In seconds since 1970, as files are dated.
        self.first_fork_at = 0.0

    @property
    def sockets(self) -> list[socket.socket]:
        return [self._listener, *self._unread]

    def receive(self) -> list[Message]:
        """Return the messages that have arrived, without waiting."""
        with suppress(BlockingIOError):
            while True:
                self._unread[self._listener.accept()[0]] = b""
        return [message for connection in list(self._unread) for message in self._read(connection)]

    def send(self, rank: int, **request: Any) -> None:
        _send(self.ranks[rank], request)

    def send_to_parent(self, **request: Any) -> None:
        assert self._parent
        _send(self._parent, request)

    def forget_ranks(self) -> None:
        """Drop all connections but the parent's, so that its next child can begin."""
        self.ranks = {}
        self._begun = {}
        with suppress(TrialError):  # A child that was killed may have left half a message.
            self.receive()
        for connection in [connection for connection in self._unread if connection is not self._parent]:
            del self._unread[connection]
            connection.close()

    def close(self) -> None:
        for connection in self.sockets:
            connection.close()

    def _read(self, connection: socket.socket) -> list[Message]:
        try:
            data = connection.recv(MAX_LINE_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        *lines, self._unread[connection] = (self._unread[connection] + data).split(b"\n")
        if len(self._unread[connection]) > MAX_LINE_BYTES:
            raise TrialError("broke the trial protocol: a message is over the limit of 1 MiB")
        if not data:
            del self._unread[connection]
            connection.close()
        messages = [_parse(line) for line in lines if line.strip()]
        for message in messages:
            if message.event == "begin":
                self._note_begin(message, connection)
            elif message.event == "parent":
                if connection is not self._parent:
                    self.first_fork_at = time.time() - (time.monotonic() - (message.at or 0))
                self.parent_pid = message.pid
                self._parent = connection
        return [message for message in messages if message.event != "parent"]

    def _note_begin(self, message: Message, connection: socket.socket) -> None:
        first = self._begun.setdefault(message.rank, message)
        if first is message:
            self.ranks[message.rank] = connection
        elif first.attached or message.attached:
            raise AttachError("trains in several loops or processes that are not ranks of one job")
        else:
            raise TrialError(
                f"two processes train as rank {message.rank}. Give each rank RANK and WORLD_SIZE, and "
                "each contender one training loop"
            )


def _send(connection: socket.socket, request: dict[str, Any]) -> None:
    with suppress(OSError):  # If the process has died, its exit will say why.
        connection.sendall(json.dumps({"v": PROTOCOL, **request}).encode() + b"\n")


def _parse(line: bytes) -> Message:
    try:
        return Message.model_validate_json(line)
    except ValidationError as failure:
        error = failure.errors()[0]
        field = ".".join(map(str, error["loc"])) or repr(line[:40].decode(errors="replace"))
        raise TrialError(f"broke the trial protocol: {field}: {error['msg']}") from None
