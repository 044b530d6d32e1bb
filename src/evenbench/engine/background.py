"""Decide when a command has ended: once the work that it left in the background has ended too."""

from __future__ import annotations

import math
import re
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from socket import AF_UNIX

import psutil

from evenbench.engine.failures import TrialError, exit_error
from evenbench.engine.shell_pipelines import check_stages
from evenbench.system.process.tree import Exit, Orphan, ProcessTree, age_s

#: Programs that libraries start to serve a process, and that outlive it by design.
HELPERS = re.compile(
    r"resource_tracker|semaphore_tracker|multiprocessing\.forkserver|popen_loky|compile_worker|torch_shm_manager"
    r"|wandb-core|wandb service|pyspark-shell|pyspark\.daemon|\bconmon |\bcatatonit |podman .*container cleanup"
)
#: A process that is younger than this when the command exits was handed the work. An older one may have served it.
HANDED_OVER_S = 0.1
#: How long idle processes are waited for: those that may have served the command, and the others.
SERVED_IDLE_S = 2.0
WORK_IDLE_S = 10.0
#: The share of a core below which they are idle.
IDLE = 0.05
#: A process that dies of one of these just as the command exits was ended by it, as with `kill $!`.
KILLS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
KILLED_WITHIN_S = 1.0


class CommandEnding:
    """Follow one process tree to its end."""

    def __init__(self, tree: ProcessTree, log: Path) -> None:
        self._tree = tree
        self._log = log
        #: The program that the command still waits for, and the idle one that was ended without being waited for.
        self.awaited: str | None = None
        self.ended_idle: str | None = None
        self._helpers: set[int] = set()
        self._first_cpu_s: dict[psutil.Process, float] = {}
        #: When work was last seen. It stands in where the watchdog can't see a process end, as on macOS.
        self._seen_at = 0.0
        self._idle_since = math.inf
        self._idle_cpu_s = 0.0

    def poll(self, may_idle: bool = False) -> Exit | None:
        """Return the exit, timed at the end of all its work, or None before that. Raise TrialError if a part failed.

        `may_idle` says that the harness knows the background to be at work, as a server or a loop is.
        """
        ending = self._tree.poll()
        if not ending and self._tree.command_ended is not None:
            self._look_at_leftovers(self._tree.command_ended, may_idle)
        if not ending or ending.status != 0:
            return ending
        check_stages(self._log)
        work = [orphan for orphan in self._tree.orphans if orphan.pid not in self._helpers]
        for orphan in work:
            if _has_failed(orphan, ending.ended):
                error = exit_error(orphan.status, self._log)
                raise type(error)(f"{error} (in the background)")
        seen_at = 0.0 if self.ended_idle else self._seen_at
        return replace(ending, ended=max([ending.ended, seen_at, *(orphan.ended for orphan in work)]))

    def _look_at_leftovers(self, command_ended: float, may_idle: bool) -> None:
        now = time.monotonic()
        leftovers = self._leftovers()
        if not leftovers:
            if self._helpers:
                self._tree.end_orphans()
            return
        self.awaited = _name(leftovers[0])
        self._seen_at = now
        cpu_s = {process: _cpu_s(process) for process in leftovers}
        self._first_cpu_s = cpu_s | self._first_cpu_s
        total_s = sum(cpu_s.values())
        if may_idle or now < self._idle_since or abs(total_s - self._idle_cpu_s) > IDLE * SERVED_IDLE_S:
            self._idle_since = now
            self._idle_cpu_s = total_s
        if now - self._idle_since < SERVED_IDLE_S:
            return
        worked_s = total_s - sum(self._first_cpu_s[process] for process in leftovers)
        least_age_s = now - command_ended + HANDED_OVER_S
        have_served = all(_may_have_served(root, least_age_s) for root in _roots(leftovers))
        if have_served and worked_s < command_ended - self._tree.started:
            self.ended_idle = self.awaited
            self._tree.end_orphans()
        elif now - self._idle_since > WORK_IDLE_S:
            raise TrialError(
                f"left {self.awaited} in the background, where it idled for {WORK_IDLE_S:.0f} s, so the end of its "
                "work is unknown. End the command with `wait $!` if that is work, and otherwise with `kill $!`"
            )

    def _leftovers(self) -> list[psutil.Process]:
        """Return the processes that still run, but for known helpers."""
        leftovers = []
        for process in self._tree.processes():
            with suppress(psutil.Error):
                words = process.cmdline()
                # A shell's subshell shows the whole command, whatever that mentions.
                if words[:1] != ["/bin/sh"] and HELPERS.search(" ".join(words[:12])):
                    self._helpers.add(process.pid)
                elif process.pid not in self._helpers:
                    leftovers.append(process)
        return leftovers


def _has_failed(orphan: Orphan, command_ended: float) -> bool:
    number = -orphan.status if orphan.status < 0 else orphan.status - 128
    was_killed = number in KILLS and orphan.ended < command_ended + KILLED_WITHIN_S
    return orphan.status != 0 and number != signal.SIGPIPE and not was_killed


def _roots(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Return those that no other one started."""
    pids = {process.pid for process in processes}
    roots = []
    for process in processes:
        with suppress(psutil.Error):
            if process.ppid() not in pids:
                roots.append(process)
    return roots


def _may_have_served(root: psutil.Process, least_age_s: float) -> bool:
    """True for a server that ran beside the command. Any other idle process may be work that waits for something."""
    with suppress(psutil.Error):
        sockets = [found for process in (root, *root.children(True)) for found in process.net_connections("all")]
        listens = any(
            found.status == psutil.CONN_LISTEN or (found.family == AF_UNIX and found.laddr) for found in sockets
        )
        return listens and age_s(root) > least_age_s
    return False


def _cpu_s(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return sum(process.cpu_times()[:4])
    return 0.0


def _name(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return f"`{process.name()}`"
    return "a process"
