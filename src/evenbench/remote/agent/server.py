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

from evenbench.remote.agent.layout import UPLOADS, VARIABLES, home_of, is_alive, lock_as_alive, read_state, write_state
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

    def __init__(self) -> None:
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

    def open(self, home: str | None, job: str, have: list[str]) -> dict[str, Any]:
        """Choose the job. `have` names the records that the launching machine has already."""
        self._home = home_of(home)
        self._sent = set(have)
        self._job = self._home / "jobs" / job
        log = self._job / "log"
        self._log_offset = log.stat().st_size if log.exists() else 0
        uploads = [path.name for path in self._home.glob(f"{UPLOADS}/*")]
        return {"parcels": uploads, "has_pip": bool(importlib.util.find_spec("pip"))}

    def start(self, verb: str, variables: str) -> dict[str, Any]:
        """Unpack the attached bundle, and start a supervisor that outlives this connection."""
        unpack_bundle(cast(IO[bytes], self._attachment), self._home, self._job)
        write_state(self._job, state="running", words="starting")
        with lock_as_alive(self._job) as lock:
            supervisor = subprocess.Popen(
                [sys.executable, "agent.py", verb],
                cwd=self._job,
                env={**os.environ, VARIABLES: variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            lock.write(str(supervisor.pid))
        return {}

    def collect(self) -> dict[str, Any]:
        """Return the job's state, its new log lines and its new records.

        The records are read last, so that a job which is seen to have ended has them all.
        """
        reply: dict[str, Any] = {
            "is_alive": is_alive(self._job),
            **read_state(self._job),
            "lines": [],
            "has_more": False,
        }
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

    def call(self, command: list[str]) -> dict[str, Any]:
        """Run one of Slurm's clients."""
        # The user's own filters would hide the job.
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))
        }
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=90)
        return {
            "status": done.returncode,
            "out": done.stdout.decode(errors="replace").strip(),
            "err": done.stderr.decode(errors="replace").strip(),
        }

    def tail(self, name: str) -> dict[str, Any]:
        path = self._job / name
        return {"lines": path.read_text(errors="replace").splitlines()[-20:] if path.exists() else []}

    def stop(self) -> dict[str, Any]:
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
    server = AgentServer()
    for line in iter(sys.stdin.buffer.readline, b""):
        reply, archive = server.answer(json.loads(line))
        header = json.dumps({**reply, "size": len(archive)}).encode()
        sys.stdout.buffer.write(b"\n" + REPLY + header + b"\n" + archive)
        sys.stdout.buffer.flush()
