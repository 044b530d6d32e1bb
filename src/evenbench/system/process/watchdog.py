"""Run one command, time it, and end all its descendants, even if the harness is killed outright.

Started as a script with the standard library alone. It reads a request from stdin, writes one JSON line when
the command starts and one when it has ended, and takes the end of stdin as the signal to kill.
"""

from __future__ import annotations

import ctypes
import json
import os
import resource
import select
import signal
import sys
import time
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
RUSAGE_BYTES = 1 if sys.platform == "darwin" else 1024


def report(**fields: Any) -> None:
    try:  # noqa: SIM105
        os.write(1, json.dumps(fields).encode() + b"\n")
    except OSError:
        pass  # The harness is gone, and the clean-up must go on.


def parents() -> dict[int, int]:
    if not os.path.exists("/proc/self/stat"):
        with os.popen("ps -A -o pid= -o ppid=") as listing:
            return {int(line.split()[0]): int(line.split()[1]) for line in listing}
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as file:
                found[int(pid)] = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
    return found


def kill_all(group: int) -> None:
    """Kill and reap every descendant. On Linux orphans become our children, so none escapes."""
    while True:
        family = {os.getpid()}
        parent_of = parents()
        while grown := {pid for pid, parent in parent_of.items() if parent in family} - family:
            family |= grown
        for target in (-group, *(family - {os.getpid()})):
            try:
                os.kill(target, signal.SIGKILL)
            except OSError:
                continue
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.005)


def wait_for_exit(child: int, wake_up: int) -> int | None:
    """Return the child's exit status, or None once the harness has closed our stdin."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return os.waitstatus_to_exitcode(status)
        if pid:  # An orphan, and more may have ended.
            continue
        if 0 in select.select([0, wake_up], [], [])[0]:
            return None
        os.read(wake_up, 4096)


def spawn(request: dict[str, Any]) -> int:
    os.chdir(request["cwd"])
    if sys.platform == "linux" and request["cores"]:
        os.sched_setaffinity(0, request["cores"])
    return os.posix_spawnp(
        request["argv"][0],
        request["argv"],
        request["env"],
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT),
    )


def watch(request: dict[str, Any]) -> None:
    wake_up, notifier = os.pipe()
    os.set_blocking(notifier, False)
    signal.set_wakeup_fd(notifier, warn_on_full_buffer=False)
    # A scheduler may signal every process of a job. The harness then decides, and we stay to clean up.
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started = time.monotonic()
    try:
        child = spawn(request)
    except (OSError, ValueError) as error:
        report(error=str(error))
        return
    report(pid=child, started=started)
    status = wait_for_exit(child, wake_up)
    ended = time.monotonic()
    kill_all(child)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    largest = usage.ru_maxrss * RUSAGE_BYTES
    # A child's high-water mark starts at its parent's size, so a mark no higher than ours is not its own.
    if largest <= watchdog_peak_bytes() * 1.1:
        largest = 0
    report(status=status, ended=ended, cpu_s=usage.ru_utime + usage.ru_stime, largest=largest)
    os.read(0, 1)


def watchdog_peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RUSAGE_BYTES
    with open("/proc/self/status", "rb") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(b"VmHWM"))


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    request = json.loads(line)
    try:
        watch(request)
    finally:
        if request["removal"]:
            import subprocess

            subprocess.run(request["removal"], capture_output=True, cwd="/")
        if request["scratch"]:
            import shutil

            shutil.rmtree(request["scratch"], ignore_errors=True)


if __name__ == "__main__":
    main()
