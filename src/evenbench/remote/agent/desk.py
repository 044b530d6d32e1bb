"""Answers the launching machine over one connection. It is idle in between, so that it disturbs no trial."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any, cast

from evenbench.remote.agent.places import VARIABLES, home_of, pack, read_state, unpack, write_state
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


class Desk:
    def __init__(self) -> None:
        self._attached, self._enclosed = Attachment(0), b""
        self._sent: set[str] = set()

    def answer(self, request: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
        self._attached, self._enclosed = Attachment(request.pop("size")), b""
        try:
            reply = getattr(self, request.pop("do"))(**request)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            reply = {"error": str(error)}
        while self._attached.read(1 << 20):
            pass
        return reply, self._enclosed

    def open(self, home: str | None, job: str, have: list[str]) -> dict[str, Any]:
        self._home, self._sent = home_of(home), set(have)
        self._job = self._home / "jobs" / job
        self._heard = (self._job / "log").stat().st_size if (self._job / "log").exists() else 0
        parcels = [path.name for path in self._home.glob("parcels/*")]
        return {"parcels": parcels, "has_pip": bool(importlib.util.find_spec("pip"))}

    def start(self, verb: str, variables: str) -> dict[str, Any]:
        unpack(cast(IO[bytes], self._attached), self._home, self._job)
        write_state(self._job, state="running", words="starting")
        with hold(self._job) as lock:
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
        """The records come last, so that those of a job that is seen to have ended are all there."""
        reply: dict[str, Any] = {"is_alive": self._is_alive(), **read_state(self._job), "lines": [], "has_more": False}
        with contextlib.suppress(OSError, ValueError), (self._job / "log").open("rb") as log:
            log.seek(self._heard)
            for line in log:
                reply["lines"].append(json.loads(line))
                self._heard += len(line)
        run, size = self._job / "run", 0
        names: list[str] = []
        for name in records_in(run):
            if name not in self._sent:
                if size > MAX_REPLY_BYTES:
                    reply["has_more"] = True
                    break
                names.append(name)
                size += (run / name).stat().st_size
        if names:
            stream = io.BytesIO()
            pack(run, names, stream)
            self._enclosed = stream.getvalue()
            self._sent.update(names)
        return reply

    def call(self, command: list[str]) -> dict[str, Any]:
        # The user's own filters would hide the job.
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))
        }
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=90)
        out, err = (stream.decode(errors="replace").strip() for stream in (done.stdout, done.stderr))
        return {"status": done.returncode, "out": out, "err": err}

    def tail(self, name: str) -> dict[str, Any]:
        path = self._job / name
        return {"lines": path.read_text(errors="replace").splitlines()[-20:] if path.exists() else []}

    def stop(self) -> dict[str, Any]:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(int((self._job / "alive").read_text()), number)
            deadline = time.monotonic() + STOPPING_S
            while self._is_alive() and time.monotonic() < deadline:
                time.sleep(0.02)
        return {}

    def remove(self) -> dict[str, Any]:
        shutil.rmtree(self._job, ignore_errors=True)
        return {}

    def _is_alive(self) -> bool:
        try:
            with (self._job / "alive").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def hold(job: Path) -> IO[str]:
    """A job is alive while this file is held, which no reused process id can feign."""
    lock = (job / "alive").open("w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def serve() -> None:
    desk = Desk()
    for line in iter(sys.stdin.buffer.readline, b""):
        reply, enclosed = desk.answer(json.loads(line))
        sys.stdout.buffer.write(
            b"\n" + REPLY + json.dumps({**reply, "size": len(enclosed)}).encode() + b"\n" + enclosed
        )
        sys.stdout.buffer.flush()
