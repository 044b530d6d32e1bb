"""The processes that work for a trial: its own tree, and any outside it, such as a Spark cluster's executors."""

from __future__ import annotations

import time
from contextlib import suppress

import psutil

from evenbench.system.process.tree import ProcessTree

SEARCH_INTERVAL_S = 0.5


class TrialProcesses:
    """Those outside the tree are only measured, and never signalled: somebody else started them."""

    def __init__(self, tree: ProcessTree) -> None:
        self.tree = tree
        #: A word on the command lines of the external processes, which no other process has.
        self.external_argument: str | None = None
        #: All of them, as of the last `refresh`.
        self.current: list[psutil.Process] = []
        self._external_roots: list[psutil.Process] = []
        self._external_cpu_s: dict[psutil.Process, float] = {}
        self._next_search = 0.0

    def refresh(self) -> None:
        self.current = list(dict.fromkeys(self.tree.processes() + self._external()))

    @property
    def external_cpu_s(self) -> float:
        return sum(self._external_cpu_s.values())

    def _external(self) -> list[psutil.Process]:
        if self.external_argument and time.monotonic() >= self._next_search:
            self._external_roots = [
                process
                for process in psutil.process_iter(["cmdline"])
                if self.external_argument in (process.info["cmdline"] or ())
            ]
            self._next_search = time.monotonic() + SEARCH_INTERVAL_S
        found = []
        for root in self._external_roots:
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    self._external_cpu_s[process] = sum(process.cpu_times()[:2])
                    found.append(process)
        return found
