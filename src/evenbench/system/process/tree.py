"""A running command and all its descendants, held through a watchdog process."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

WATCHDOG = Path(__file__).with_name("watchdog.py")


class LaunchError(Exception):
    """The command could not be started."""


@dataclass(frozen=True)
class Exit:
    #: Negative for a signal, and None when the harness ended the tree.
    status: int | None
    ended: float
    cpu_s: float
    #: The kernel's memory high-water mark of the largest process, in bytes, or 0 when it is unknown.
    largest: int
    #: The bytes that its processes wrote to files and pipes, where the system says.
    written: int | None = None


@dataclass(frozen=True)
class Orphan:
    """How a process that outlived the command ended."""

    pid: int
    status: int
    ended: float


def age_s(process: psutil.Process) -> float:
    if sys.platform == "linux":  # The boot's date is known only to the second.
        return time.clock_gettime(time.CLOCK_BOOTTIME) - (process.create_time() - psutil.boot_time())
    return time.time() - process.create_time()


def _newest_pid() -> str | None:
    with suppress(OSError):
        return Path("/proc/loadavg").read_text(encoding="ascii").split()[-1].lstrip("0") or None
    return None


def _own_cpu_s(process: psutil.Process) -> float:
    if sys.platform == "linux":  # Its CPU clock counts nanoseconds, and /proc only hundredths of a second.
        return time.clock_gettime(~process.pid << 3 | 2)
    return float(sum(process.cpu_times()[:2]))


class ProcessTree:
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        log: Path,
        cores: Sequence[int] = (),
        scratch: Path | None = None,
        removal: Sequence[str] = (),
        awaits_orphans: bool = False,
        private: Path | None = None,
        view: Mapping[str, Any] | None = None,
    ) -> None:
        """Start the command.

        When the tree is closed, or the harness dies, `removal` runs, and `scratch` and `private` are removed.
        With `awaits_orphans`, a command that succeeds has no exit until all that it left running has ended.
        `view` has the arguments of `mount_namespace.enter`.
        """
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", str(WATCHDOG)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._watchdog.stdin is not None and self._watchdog.stdout is not None
        self._requests = self._watchdog.stdin
        self._reports = self._watchdog.stdout
        self.private = private
        self._stopped: list[psutil.Process] = []
        self._listed: tuple[str | None, list[psutil.Process]] = (None, [])
        self.exit: Exit | None = None
        #: Only where orphans are awaited: when the command itself ended, and those of them that have ended since.
        self.command_ended: float | None = None
        self.orphans: list[Orphan] = []
        request = {"argv": list(argv), "env": dict(env), "cwd": cwd, "log": log.absolute()}
        request |= {
            "cores": list(cores),
            "scratch": scratch,
            "removal": list(removal),
            "awaits_orphans": awaits_orphans,
            "private": private,
            "view": view,
        }
        try:
            self._requests.write(json.dumps(request, default=str).encode() + b"\n")
            launch = self._read()
        except BaseException:
            self.close()
            raise
        if "pid" not in launch:
            self.close()
            raise LaunchError(launch.get("error", "the watchdog process ended early"))
        self.pid: int = launch["pid"]
        self.started: float = launch["started"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when the command has ended."""
        return self._reports.fileno()

    def poll(self, timeout_s: float = 0) -> Exit | None:
        """Wait up to `timeout_s` for the command to end, and return how it did."""
        while self.exit is None and select.select([self], [], [], timeout_s)[0]:
            report = self._read()
            if not report:  # Somebody killed the watchdog, so its job falls to us.
                self._signal_group(signal.SIGKILL)
                self.exit = Exit(-signal.SIGKILL, self.started, 0, 0)
            elif "command_ended" in report:
                self.command_ended = report["command_ended"]
            elif "pid" in report:
                self.orphans.append(Orphan(**report))
            else:
                self.exit = Exit(**report)
        return self.exit

    def end_orphans(self) -> None:
        """Stop waiting for what the command left running, and kill it. The command's own exit follows."""
        with suppress(OSError):
            self._requests.write(b"\n")

    def processes(self) -> list[psutil.Process]:
        found = []
        with suppress(psutil.Error):
            found = psutil.Process(self._watchdog.pid).children(recursive=True)
        if sys.platform != "linux" and self.command_ended is not None:  # The watchdog can't adopt orphans there.
            for process in psutil.process_iter():
                with suppress(OSError):
                    if os.getpgid(process.pid) == self.pid:
                        found.append(process)
        return found

    def recent_processes(self) -> list[psutil.Process]:
        """Return its processes, of which some may have ended. They are listed again only after a new one starts."""
        newest = _newest_pid()
        if newest is None or newest != self._listed[0]:
            self._listed = (newest, self.processes())
        return self._listed[1]

    def total_cpu_s(self) -> float:
        """Return all the CPU time that it has taken, which the harness's own account gets when it is closed."""
        if self._reports.closed:
            return 0.0
        total = 0.0
        with suppress(psutil.Error):
            for process in (psutil.Process(self._watchdog.pid), *self.recent_processes()):
                with suppress(psutil.Error, OSError):
                    total += _own_cpu_s(process) + sum(process.cpu_times()[2:4])
        return total

    def cpu_seconds(self) -> float:
        """Return the CPU time of the processes that are running now."""
        total = 0.0
        for process in self.processes():
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
        return total

    def stop(self) -> None:
        self._signal_group(signal.SIGSTOP)  # At once, since listing the rest takes a while.
        self._stopped = self.recent_processes()
        for process in self._stopped:
            with suppress(psutil.Error):
                process.suspend()

    def resume(self) -> None:
        for process in self._stopped:
            with suppress(psutil.Error):
                process.resume()
        self._stopped = []
        self._signal_group(signal.SIGCONT)

    def close(self) -> None:
        """Kill whatever still runs, and wait until it is gone."""
        if self._reports.closed:
            return
        self._requests.close()
        # A process stuck in a driver can't be reaped. The watchdog keeps trying without us.
        with suppress(subprocess.TimeoutExpired):
            self._watchdog.wait(30)
            if hasattr(self, "pid"):
                self.poll()
        self._reports.close()

    def _signal_group(self, number: int) -> None:
        if self.exit is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _read(self) -> dict[str, Any]:
        return dict(json.loads(self._reports.readline() or b"{}"))
