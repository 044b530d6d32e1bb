"""Makes a trial's process the parent of later trials, which then need not import their frameworks again.

Part of a process's speed is luck in where its memory lies. Children would all share their parent's, so each first
rearranges its heap. It runs in the contender's environment, and needs only Python 3.8.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import random
import select
import sys
import threading
import time

from evenbench import trial

#: So many blocks, of 16 bytes to 128 KiB, are allocated, and half of them freed.
BLOCKS = 400
SIZE_BITS = (4, 17)

#: True during a fork of ours, which hooks must not take for the start of a worker.
is_forking = False
_has_offered = False
_held: list[bytearray] = []


def offer(preloads: bool = True) -> None:
    """Become a parent here, if the harness asks for one and that is safe. This returns once in each child.

    Call it after the imports, and before a framework has threads or a device.
    """
    global _has_offered
    if _has_offered or not trial.job.get("forks") or sys.platform != "linux":
        return
    _has_offered = True
    is_fresh = trial.job["forks"] == "fresh"
    if not _is_safe():
        return
    channel = trial._channel()
    while True:
        # A fresh child gives the start-up time, so it must be as a plain process is.
        if preloads and not is_fresh and "torch" in sys.modules:
            with contextlib.suppress(ImportError):
                importlib.import_module("torch._dynamo")  # The first optimiser would, which takes as long as torch.
        channel.send("parent", pid=os.getpid(), at=time.monotonic())
        child = _fork()
        if not child:
            if not is_fresh:
                _redraw_luck()
            return
        _, status = os.waitpid(child, 0)
        if not select.select([channel.socket], [], [], 0)[0]:  # The harness says so before it ends a child.
            _end_as(status)
        for path in channel.receive()["remove"]:
            _remove(path)
        channel.receive()  # The request for the next child.
        is_fresh = False


def _is_safe() -> bool:
    """True if a child would lack no thread, and share no file, device or process with its siblings."""
    if threading.active_count() > 1 or _has_children() or not os.path.samestat(os.fstat(0), os.stat(os.devnull)):
        return False
    # The one that lists the others is closed by now.
    opened = {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}
    if opened - {0, 1, 2, trial._channel().socket.fileno()}:
        return False
    if len(os.listdir("/proc/self/task")) > 1:  # OpenBLAS ends its threads at a fork, and starts them again later.
        child = _fork()
        if not child:
            os._exit(0)
        os.waitpid(child, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _fork() -> int:
    global is_forking
    sys.stdout.flush()
    sys.stderr.flush()
    state = random.getstate()  # Python reseeds it in a child.
    is_forking = True
    try:
        return os.fork()
    finally:
        is_forking = False
        random.setstate(state)


def _redraw_luck() -> None:
    dice = random.SystemRandom()
    blocks = [bytearray(int(2 ** dice.uniform(*SIZE_BITS))) for _ in range(BLOCKS)]
    _held.extend(dice.sample(blocks, BLOCKS // 2))


def _end_as(status: int) -> None:
    """End as the child did, with none of the exit handlers that it has already run."""
    if os.WIFSIGNALED(status):
        import signal

        with contextlib.suppress(OSError):  # SIGKILL has no handler to take away.
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def _remove(path: str) -> None:
    """Remove what a child left in the trial's private files, so that the next does not resume from it."""
    import shutil

    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)
