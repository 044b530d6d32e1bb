"""What the jobs on each of a cluster's nodes share, so that hundreds of them are no burden to the cluster."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any, TypeVar

from evenbench.remote.sites.connection import AgentConnection
from evenbench.remote.sites.errors import UnreachableError

Item = TypeVar("Item")
Answer = TypeVar("Answer")
LONGEST_GAP_S = 15.0
JOBS_PER_SECOND = 32


class JobGroup:
    """The jobs that `each_node` makes of one cluster. Any other job is a group of its own."""

    def __init__(self, name: str, size: int = 1) -> None:
        self.name = name
        self.size = size
        #: The least time between two calls of one kind.
        self.gap_s = 0.0 if size == 1 else min(LONGEST_GAP_S, max(1.0, size / JOBS_PER_SECOND))
        self.connection = SharedConnection(self.gap_s)
        #: Held while what the jobs share on the site is made or removed.
        self.lock = threading.RLock()
        #: The launches for which this command has made something that is still on the site.
        self.launched: set[str] = set()
        self._joining = threading.Lock()
        self._next_calls: dict[str, tuple[list[Any], Future[Any]]] = {}
        self._turns: dict[str, threading.Lock] = {}
        self._last_called: dict[str, float] = {}
        self._made: dict[str, Any] = {}

    def together(self, kind: str, item: Item, call: Callable[[list[Item]], Answer]) -> Answer:
        """Make one call for all the jobs that ask at about the same time, and give each its answer or its error.

        The call begins after this method does, so no answer is older than the question.
        """
        with self._joining:
            items, answer = self._next_calls.setdefault(kind, ([], Future()))
            is_first = not items
            items.append(item)
            turn = self._turns.setdefault(kind, threading.Lock())
        if is_first:
            with turn:
                time.sleep(max(0.0, self._last_called.get(kind, -math.inf) + self.gap_s - time.monotonic()))
                with self._joining:
                    del self._next_calls[kind]
                try:
                    answer.set_result(call(items))
                except BaseException as error:  # Raised below, in each of the callers.
                    answer.set_exception(error)
                self._last_called[kind] = time.monotonic()
        result: Answer = answer.result()
        return result

    def once(self, name: str, make: Callable[[], Answer]) -> Answer:
        """Return what is the same for all the jobs, which the first to ask makes."""
        with self.lock:
            if name not in self._made:
                self._made[name] = make()
            made: Answer = self._made[name]
            return made


class SharedConnection:
    """One connection to an agent for several jobs. It is made when needed, and ends with the last job's use of it."""

    def __init__(self, retry_s: float) -> None:
        self._retry_s = retry_s
        self._lock = threading.RLock()
        self._agent: AgentConnection | None = None
        self._users: set[str] = set()
        self._failure = ""
        self._failed_at = -math.inf

    def request(
        self,
        job: str,
        command: Callable[[], list[str]],
        opening: Callable[[], dict[str, Any]],
        do: str,
        attached: IO[bytes] | None,
        inbox: Path,
        fields: dict[str, Any],
    ) -> Any:
        """Send a job's request. `opening` gives the fields of the `open` that a job's first request follows."""
        with self._lock:
            # Hundreds of failed logins in a row would get the user locked out.
            if time.monotonic() < self._failed_at + self._retry_s:
                raise UnreachableError(self._failure)
            try:
                if self._agent is None:
                    self._agent = AgentConnection(command())
                if job not in self._users:
                    self._agent.request("open", job=job, **opening())
                    self._users.add(job)
                return self._agent.request(do, attached, inbox, job=job, **fields)
            except (UnreachableError, OSError) as error:
                self._failure = str(error)
                self._failed_at = time.monotonic()
                self._close()
                raise

    def release(self, job: str) -> None:
        with self._lock:
            self._users.discard(job)
            if not self._users:
                self._close()

    def _close(self) -> None:
        if self._agent:
            self._agent.close()
        self._agent = None
        self._users.clear()
