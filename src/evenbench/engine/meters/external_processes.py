"""Processes on this machine that work for a trial from outside its tree, such as a Spark cluster's executors."""

from __future__ import annotations

import time
from contextlib import suppress

import psutil

SEARCH_INTERVAL_S = 0.5


class Helpers:
    """They are only measured, never signalled: somebody else started them."""

    def __init__(self) -> None:
        #: A word on their command lines that no other process has.
        self.argument: str | None = None
        self._found: list[psutil.Process] = []
        self._cpu_s: dict[psutil.Process, float] = {}
        self._next_search = 0.0

    def processes(self) -> list[psutil.Process]:
        if self.argument and time.monotonic() >= self._next_search:
            self._found = [
                one for one in psutil.process_iter(["cmdline"]) if self.argument in (one.info["cmdline"] or ())
            ]
            self._next_search = time.monotonic() + SEARCH_INTERVAL_S
        found = []
        for process in self._found:
            with suppress(psutil.Error):
                for member in (process, *process.children(recursive=True)):
                    self._cpu_s[member] = sum(member.cpu_times()[:2])
                    found.append(member)
        return found

    @property
    def cpu_s(self) -> float:
        return sum(self._cpu_s.values())
