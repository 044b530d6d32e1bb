"""One launch on one site. Each kind of site says how it is started, watched and removed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from evenbench.records.launches import JobStatus
from evenbench.remote.sites.bundle import Bundle
from evenbench.remote.sites.connection import AgentConnection
from evenbench.remote.sites.errors import SiteError, UnreachableError
from evenbench.remote.sites.variables import remote_config
from evenbench.store.listing import RESULTS, records_in
from evenbench.study.site_config import SiteConfig

Config = TypeVar("Config", bound=SiteConfig)


@dataclass(frozen=True)
class Node:
    name: str
    gpus: int
    #: Why it takes no job, in its cluster's words.
    problem: str = ""

    @classmethod
    def for_site(cls, site: SiteConfig, name: str, gpus: int, problem: str) -> Node:
        """Describe a node, which is also unusable if it has fewer GPUs than the site asks for."""
        if not problem and gpus < site.gpu_count:
            problem = f"short of GPUs, with {gpus} of {site.gpu_count}"
        return cls(name, gpus, problem)


class SiteJob(ABC, Generic[Config]):
    """One launch on one kind of site.

    Its methods raise SiteError. All but `start` may be called again, and by another process.
    """

    #: The longest wait between two polls.
    poll_s = 1.0

    def __init__(self, site: Config, name: str, inbox: Path, log: Callable[[str], None] = lambda _: None) -> None:
        self.site = site
        self.name = name
        #: The local folder into which its records are copied.
        self.inbox = inbox
        #: Shows a line to the user.
        self.log = log
        #: Its folder on the site, which every launch of one run shares.
        self.folder = name.rpartition("-")[0]
        self._connection: AgentConnection | None = None
        #: The agent's reply to `open`.
        self._site_facts: dict[str, Any] = {}

    @abstractmethod
    def script(self, bundle: Bundle) -> str:
        """Return what its scheduler is given, such as a batch script."""

    @abstractmethod
    def check_reachable(self) -> None:
        """Make sure that the site answers, changing nothing."""

    @abstractmethod
    def start(self, bundle: Bundle, variables: str) -> None:
        """Return once the job needs this machine no more."""

    @abstractmethod
    def poll(self) -> JobStatus:
        """Bring new records into the inbox, and return the job's status."""

    @abstractmethod
    def remove(self) -> None:
        """Stop the job, keep what records can be had, and leave nothing behind."""

    @abstractmethod
    def _agent_command(self) -> list[str]:
        """Return the command that reaches the agent."""

    def nodes(self, only: str | None = None) -> list[Node]:
        """List the cluster's nodes that the site's config allows, or `only` the one of that name."""
        return []

    def _check_node(self, name: str | None) -> None:
        if not name:
            return
        problems = {node.name: node.problem for node in self.nodes(name)}
        if problem := problems.get(name, "absent"):
            raise SiteError(f"the node {name} is {problem}")

    def pinned(self) -> dict[str, str]:
        """Return the keys that the site leaves to defaults which may change, with their values now."""
        return {}

    @property
    def is_done(self) -> bool:
        return (self.inbox / RESULTS).exists()

    def close(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            connection.close()

    def _request(self, do: str, attached: IO[bytes] | None = None, **fields: Any) -> Any:
        try:
            if self._connection is None:
                self._connection = AgentConnection(self._agent_command())
                have = records_in(self.inbox)
                self._site_facts = self._connection.request(
                    "open", home=remote_config(self.site).home, job=self.folder, have=have
                )
            return self._connection.request(do, attached, self.inbox, **fields)
        except (UnreachableError, OSError):
            self.close()
            raise

    def _collect(self) -> tuple[JobStatus | None, bool]:
        """Fetch new records. Return the status that the agent last wrote, if any, and whether its supervisor runs."""
        while True:
            reply = self._request("collect")
            for line in reply["lines"]:
                self.log(line)
            if not reply["has_more"]:
                reported = JobStatus(state=reply["state"], words=reply["words"]) if "state" in reply else None
                return reported, reply["is_alive"]
