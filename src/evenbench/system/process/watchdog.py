"""Run one command, time it, and end all its descendants, even if the harness is killed outright.

Started as a script with the standard library alone. It reads a request from stdin, writes a JSON line when the command
starts, one for each thing that then ends, and a last one. A line on stdin or its end is the signal to kill.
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
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
RUSAGE_BYTES = 1 if sys.platform == "darwin" else 1024
#: Forks a shell that says its id, waits for a line, and becomes the command. The `:` makes it fork.
LAUNCHER = (
    "(read evenbench_word evenbench_rest </proc/self/stat; echo $evenbench_word >&3; "
    'read evenbench_word <&4 && exec "$@" 3>&- 4<&-); :'
)
GROUP_POLL_S = 0.005
DISK_ROUNDING_BYTES = 2**16
#: The kernel's account of each process that was reaped, which includes those that it reaped itself.
usages: list[resource.struct_rusage] = []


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


def reap() -> tuple[int, int]:
    """Return the id and exit status of a child that has ended, or 0 for both. Raises ChildProcessError without any."""
    pid, status, usage = os.wait4(-1, os.WNOHANG)
    if pid:
        usages.append(usage)
    return pid, os.waitstatus_to_exitcode(status) if pid else 0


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
            while reap()[0]:
                pass
        except ChildProcessError:
            return
        time.sleep(0.005)


def wait_for_exit(child: int, wake_up: int) -> int | None:
    """Return the child's exit status, or None once the harness has closed our stdin."""
    while True:
        pid, status = reap()
        if pid == child:
            return status
        if pid:  # An orphan, and more may have ended.
            continue
        if 0 in select.select([0, wake_up], [], [])[0]:
            return None
        os.read(wake_up, 4096)


def wait_for_orphans(group: int, wake_up: int, adopts: bool) -> int | None:
    """Report each process that outlives the command as it ends. Return None if the harness closed our stdin."""
    had_orphans = False
    while True:
        try:
            pid, status = reap()
        except ChildProcessError:
            # Where orphans don't become our children, only their process group shows them, and not their status.
            if adopts or not has_members(group):
                if had_orphans and not adopts:
                    report(pid=0, status=0, ended=time.monotonic())
                return 0
            pid = 0
        had_orphans = True
        if pid:
            report(pid=pid, status=status, ended=time.monotonic())
            continue
        readable = select.select([0, wake_up], [], [], None if adopts else GROUP_POLL_S)[0]
        if wake_up in readable:
            os.read(wake_up, 4096)
        elif readable:
            return 0 if os.read(0, 1) else None


def has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def spawn_small(request: dict[str, Any]) -> tuple[int, float]:
    """Start the command from a shell, adopt it, and return its id and the time of its start.

    A process's memory high-water mark starts at its parent's size. Ours would hide that of a small command.
    """
    said, says = os.pipe()
    waits, go = os.pipe()
    # The pipes' own numbers are above 4, since the wake-up pipe came first.
    pipes = [(os.POSIX_SPAWN_DUP2, says, 3), (os.POSIX_SPAWN_DUP2, waits, 4)]
    launcher = spawn(request | {"argv": ["/bin/sh", "-c", LAUNCHER, "sh", *request["argv"]]}, pipes)
    os.close(says)
    child = int(os.read(said, 32))
    os.kill(launcher, signal.SIGKILL)
    os.waitpid(launcher, 0)
    os.setpgid(child, child)
    started = time.monotonic()
    os.write(go, b"\n")
    return child, started


def spawn(request: dict[str, Any], more_files: list[tuple[int, int, int]]) -> int:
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
            *more_files,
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
    adopts = sys.platform == "linux" and ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    # Any other program must not pass through a shell, which drops some variables.
    starts_small = adopts and request["argv"][0] == "/bin/sh"
    started = time.monotonic()
    try:
        if starts_small:
            child, started = spawn_small(request)
        else:
            child = spawn(request, [])
    except (OSError, ValueError) as error:
        report(error=str(error))
        return
    report(pid=child, started=started)
    status = wait_for_exit(child, wake_up)
    ended = time.monotonic()
    if status == 0 and request["awaits_orphans"]:
        report(command_ended=ended)
        status = wait_for_orphans(child, wake_up, adopts)
    kill_all(child)
    largest = max((usage.ru_maxrss for usage in usages), default=0) * RUSAGE_BYTES
    # A child's high-water mark starts at its parent's size, so a mark no higher than ours is not its own.
    if not starts_small and largest <= watchdog_peak_bytes() * 1.1:
        largest = 0
    cpu_s = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    report(status=status, ended=ended, cpu_s=cpu_s, largest=largest, written=written_bytes())
    while os.read(0, 4096):
        pass


def written_bytes() -> int | None:
    """Return what the reaped processes wrote to files and pipes. It is in our account, and not our thread's."""
    accounts = []
    try:
        for name in ("self", "thread-self"):
            with open(f"/proc/{name}/io", encoding="ascii") as file:
                accounts.append({key: int(count) for key, count in (line.split(":") for line in file)})
    except OSError:
        return None
    by_calls, to_disk = (accounts[0][key] - accounts[1][key] for key in ("wchar", "write_bytes"))
    return max(by_calls, to_disk - DISK_ROUNDING_BYTES)  # A mapped file takes no calls.


def watchdog_peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RUSAGE_BYTES
    with open("/proc/self/status", "rb") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(b"VmHWM"))


@contextmanager
def own_view_of_files(view: dict[str, Any] | None) -> Iterator[None]:
    """Enter the command's mount namespace ourselves, so that neither its making nor its end is timed."""
    if view is None:
        yield
        return
    sys.path.append(os.path.dirname(__file__))
    namespace = __import__("mount_namespace")
    try:
        old_root = namespace.enter(**view)
    except OSError as error:
        report(error=f"its writes could not be contained ({error})")
        sys.exit(1)
    try:
        yield
    finally:
        namespace.leave(old_root)


def remove_folder(folder: str) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):  # A command may have left read-only folders in it.
        import subprocess

        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, cwd="/")
        shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    request = json.loads(line)
    try:
        with own_view_of_files(request["view"]):
            watch(request)
    finally:
        if request["removal"]:
            import subprocess

            subprocess.run(request["removal"], capture_output=True, cwd="/")
        for folder in filter(None, (request["scratch"], request["private"])):
            remove_folder(folder)


if __name__ == "__main__":
    main()
