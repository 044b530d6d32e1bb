"""Answer the launching machine's requests over one connection.

The server is idle between requests, so that it disturbs no trial.
"""

from __future__ import annotations

import contextlib
import importlib.util
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from typing import IO, Any, cast

from evenbench.remote.agent.layout import UPLOADS, home_of, is_alive, read_state, start_agent, write_state
from evenbench.remote.agent.slurm_queue import SlurmQueue, await_turn, call_slurm
from evenbench.remote.agent.transfer import compress, unpack_bundle
from evenbench.store.listing import records_in

#: Starts each reply, since a login shell may print a greeting first.
REPLY = b"evenbench-reply "
MAX_REPLY_BYTES = 2**25
STOPPING_S = 30


class Attachment(io.RawIOBase):
    """The bytes that follow a request."""

    def __init__(self, size: int) -> None:
        self._left = size

    def read(self, size: int = -1) -> bytes:
        data = sys.stdin.buffer.read(self._left if size < 0 else min(size, self._left))
        self._left -= len(data)
        return data


class AgentServer:
    """Handles the requests for one job. A request's `do` names the method, and its other fields are the arguments."""

    def __init__(self, job: str) -> None:
        self._name = job
        self._attachment = Attachment(0)
        self._reply_archive = b""
        self._sent: set[str] = set()

    def answer(self, request: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
        """Return the reply, and the archive that follows it."""
        self._attachment = Attachment(request.pop("size"))
        self._reply_archive = b""
        try:
            reply = getattr(self, request.pop("do"))(**request)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            reply = {"error": str(error)}
        while self._attachment.read(1 << 20):  # What is left of it would be taken for the next request.
            pass
        return reply, self._reply_archive

    def open(self, home: str | None, have: list[str], group: str) -> dict[str, Any]:
        """Find the job. `have` names the records that the launching machine has already."""
        self._home = home_of(home)
        self._sent = set(have)
        self._job = self._home / "jobs" / self._name
        self._queue = SlurmQueue(self._home / "jobs" / f"{group}.queue")
        log = self._job / "log"
        self._log_offset = log.stat().st_size if log.exists() else 0
        return {}

    def holdings(self) -> dict[str, Any]:
        """Say what need not be sent. An old Python's pip is of no use, since another one will run evenbench."""
        uploads = [path.name for path in self._home.glob(f"{UPLOADS}/*")]
        return {"uploads": uploads, "has_pip": sys.version_info >= (3, 11) and bool(importlib.util.find_spec("pip"))}

    def start(self, verb: str, variables: str) -> dict[str, Any]:
        """Unpack the attached bundle, and `run` or `submit` its job in a process that outlives this connection."""
        unpack_bundle(cast(IO[bytes], self._attachment), self._home, self._job)
        write_state(self._job, "running", "starting")
        if verb == "submit":
            self._queue.add(self._job, variables)
        else:
            start_agent(self._job, verb, variables)
        return {}

    def collect(self) -> dict[str, Any]:
        """Return the job's state, its new log lines and its new records.

        The records are read last, so that a job which is seen to have ended has them all.
        """
        queue_state = read_state(self._queue.folder)
        is_waiting = self._queue.holds(self._job)
        is_running = is_alive(self._job)
        state = queue_state if is_waiting and not is_running else read_state(self._job)
        reply: dict[str, Any] = {"is_alive": is_waiting or is_running, **state, "lines": [], "has_more": False}
        with contextlib.suppress(OSError, ValueError), (self._job / "log").open("rb") as log:
            log.seek(self._log_offset)
            for line in log:
                reply["lines"].append(json.loads(line))
                self._log_offset += len(line)
        run = self._job / "run"
        size = 0
        names: list[str] = []
        for name in records_in(run):
            if name not in self._sent:
                if size > MAX_REPLY_BYTES:
                    reply["has_more"] = True
                    break
                names.append(name)
                size += (run / name).stat().st_size
        if names:
            self._reply_archive = compress(run, names)
            self._sent.update(names)
        return reply

    def call(self, command: list[str], is_paced: bool) -> dict[str, Any]:
        if is_paced:
            await_turn(self._home)
        status, output, errors = call_slurm(command)
        return {"status": status, "out": output, "err": errors}

    def tail(self, name: str) -> dict[str, Any]:
        path = self._job / name
        return {"lines": path.read_text(errors="replace").splitlines()[-20:] if path.exists() else []}

    def stop(self) -> dict[str, Any]:
        self._queue.withdraw(self._job)
        for number in (signal.SIGTERM, signal.SIGKILL):
            if is_alive(self._job):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(int((self._job / "alive").read_text()), number)
            deadline = time.monotonic() + STOPPING_S
            while is_alive(self._job) and time.monotonic() < deadline:
                time.sleep(0.02)
        return {}

    def remove(self) -> dict[str, Any]:
        shutil.rmtree(self._job, ignore_errors=True)
        return {}


def serve() -> None:
    servers: dict[str, AgentServer] = {}
    for line in iter(sys.stdin.buffer.readline, b""):
        request = json.loads(line)
        job = request.pop("job")
        reply, archive = servers.setdefault(job, AgentServer(job)).answer(request)
        header = json.dumps({**reply, "size": len(archive)}).encode()
        sys.stdout.buffer.write(b"\n" + REPLY + header + b"\n" + archive)
        sys.stdout.buffer.flush()
