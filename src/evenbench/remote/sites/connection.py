"""One connection to the agent on a site, through whatever command leads there."""

from __future__ import annotations

import io
import json
import os
import selectors
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from evenbench.remote.agent.server import REPLY
from evenbench.remote.agent.transfer import extract
from evenbench.remote.sites.clients import last_lines
from evenbench.remote.sites.errors import SiteError, UnreachableError
from evenbench.remote.sites.program import agent_program
from evenbench.system.process.descriptors import ready

SILENCE_S = 120.0
MAX_LINE_BYTES = 2**24


def agent_command(python: str) -> list[str]:
    # Isolated, so that no file in the folder where a login lands is taken for a module.
    return [python, "-I", "-c", f"import sys; exec(sys.stdin.buffer.read({len(agent_program())}))", "serve"]


class AgentConnection:
    """Starts the agent, and exchanges requests and replies with it.

    Raises UnreachableError if the connection fails, and SiteError if the agent does.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._stack = ExitStack()
        self._unread = bytearray()
        self._stderr = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            # In a session of its own, since Ctrl-C is for the harness.
            self._process = subprocess.Popen(
                command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr, start_new_session=True
            )
        except OSError as error:
            self._stack.close()
            raise SiteError(f"{command[0]} can't be run ({error.strerror}). Install it") from None
        self._stack.enter_context(self._process)
        assert self._process.stdin and self._process.stdout
        self._in = self._process.stdin.fileno()
        self._out = self._process.stdout.fileno()
        os.set_blocking(self._in, False)
        self._write(agent_program())

    def request(self, do: str, attached: IO[bytes] | None = None, inbox: Path | None = None, **fields: Any) -> Any:
        """Send a request and return its reply. Files that come with the reply are put into `inbox`."""
        size = attached.seek(0, os.SEEK_END) if attached else 0
        self._write(json.dumps({"do": do, "size": size, **fields}).encode() + b"\n")
        if attached:
            attached.seek(0)
            while data := attached.read(1 << 20):
                self._write(data)
        line = self._read_line()
        while not line.startswith(REPLY):
            line = self._read_line()
        reply = json.loads(line.removeprefix(REPLY))
        while len(self._unread) < reply["size"]:
            self._fill()
        archive = bytes(self._unread[: reply["size"]])
        del self._unread[: reply["size"]]
        if archive and inbox:
            extract_records(archive, inbox)
        if "error" in reply:
            raise SiteError(reply["error"])
        return reply

    def close(self) -> None:
        self._process.kill()
        self._stack.close()

    def _write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            if not ready([self._in], SILENCE_S, selectors.EVENT_WRITE):
                raise self._broken()
            try:
                left = left[os.write(self._in, left) :]
            except BrokenPipeError:
                raise self._broken() from None

    def _read_line(self) -> bytes:
        while b"\n" not in self._unread and len(self._unread) < MAX_LINE_BYTES:
            self._fill()
        line, _, self._unread = self._unread.partition(b"\n")
        return bytes(line)

    def _fill(self) -> None:
        data = os.read(self._out, 1 << 20) if ready([self._out], SILENCE_S) else b""
        if not data:
            raise self._broken()
        self._unread += data

    def _broken(self) -> UnreachableError:
        deadline = time.monotonic() + 1
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        self._stderr.seek(0)
        message = last_lines(self._stderr.read().decode(errors="replace")) or "the connection ended, or went silent"
        self.close()
        return UnreachableError(message)


def extract_records(archive: bytes, inbox: Path) -> None:
    try:
        extract(io.BytesIO(archive), inbox)
    except (ValueError, tarfile.TarError, EOFError) as error:
        raise SiteError(f"its records came damaged ({error})") from None
