"""One launch on one site. Each kind of site says how it is started, watched and removed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from evenbench.records.launches import JobStatus
from evenbench.remote.sites.bundle import Bundle
from evenbench.remote.sites.errors import BusyError, NodeError, SiteError, UnreachableError
from evenbench.remote.sites.groups import JobGroup, SharedConnection
from evenbench.remote.sites.variables import remote_config
from evenbench.store.listing import RESULTS, records_in
from evenbench.study.site_config import ClusterConfig, SiteConfig

Config = TypeVar("Config", bound=SiteConfig)


@dataclass(frozen=True)
class Node:
    name: str
    gpus: int
    #: Why it takes no job, in its cluster's words.
    problem: str = ""
    #: True if that problem is planned, such as maintenance, and no fault.
    is_set_aside: bool = False
    #: True if that problem may soon pass, so that the node is worth waiting for.
    may_return: bool = False

    @classmethod
    def for_site(
        cls, site: SiteConfig, name: str, gpus: int, problem: str, is_set_aside: bool, may_return: bool
    ) -> Node:
        """Describe a node, which is also unusable if it has fewer GPUs than the site asks for."""
        if not problem and gpus < site.gpu_count:
            return cls(name, gpus, f"short of GPUs, with {gpus} of {site.gpu_count}")
        return cls(name, gpus, problem, is_set_aside, may_return)


class SiteJob(ABC, Generic[Config]):
    """One launch on one kind of site.

    Its methods raise SiteError. All but `start` may be called again, and by another process.
    """

    #: The longest wait between two polls.
    poll_s = 1.0

    #: How long a stopped cluster was up again, for its records.
    restarted_s = 0.0

    def __init__(
        self, site: Config, name: str, inbox: Path, log: Callable[[str], None], group: JobGroup | None = None
    ) -> None:
        self.site = site
        self.name = name
        #: The local folder into which its records are copied.
        self.inbox = inbox
        #: Shows a line to the user.
        self.log = log
        #: Its folder on the site, which every launch of one run shares.
        self.folder = name.rpartition("-")[0]
        self.group = group or JobGroup(name)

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

    def _check_nodes(self) -> None:
        """Raise SiteError if the job is bound to nodes that can't take it."""
        site: SiteConfig = self.site
        if not isinstance(site, ClusterConfig) or not (site.node or site.is_joint):
            return
        only = site.node if self.group.size == 1 else None
        nodes = self.group.together("nodes", None, lambda _: {node.name: node for node in self.nodes(only)})
        if site.node:
            node = nodes.get(site.node, Node(site.node, 0, "absent", is_set_aside=True))
            if not node.problem:
                return
            words = f"the node {node.name} is {node.problem}"
            if node.may_return:
                raise BusyError(words, node_fault=not node.is_set_aside)
            raise SiteError(words) if node.is_set_aside else NodeError(words)
        usable = sum(not node.problem for node in nodes.values())
        if usable < site.nodes:
            raise SiteError(f"it needs {site.nodes} nodes, and {usable} are usable now")

    def _stuck_on_nodes(self) -> JobStatus | None:
        """Return the status of a waiting job whose nodes have failed since it was launched."""
        try:
            self._check_nodes()
        except UnreachableError:
            return None
        except SiteError as error:
            return JobStatus(state="stuck", words=str(error), node_fault=error.node_fault)
        return None

    def pinned(self) -> dict[str, str]:
        """Return the keys that the site leaves to defaults which may change, with their values now."""
        return {}

    @property
    def is_done(self) -> bool:
        return (self.inbox / RESULTS).exists()

    def close(self) -> None:
        self._connection.release(self.folder)

    @cached_property
    def _connection(self) -> SharedConnection:
        return self.group.connection

    def _request(self, do: str, attached: IO[bytes] | None = None, **fields: Any) -> Any:
        def opening() -> dict[str, Any]:
            return {"home": remote_config(self.site).home, "have": records_in(self.inbox), "group": self.group.name}

        return self._connection.request(self.folder, self._agent_command, opening, do, attached, self.inbox, fields)

    def _collect(self) -> tuple[JobStatus | None, bool]:
        """Fetch new records. Return the status that the agent last wrote, if any, and whether its supervisor runs."""
        while True:
            reply = self._request("collect")
            for line in reply["lines"]:
                self.log(line)
            if not reply["has_more"]:
                status = {key: reply[key] for key in JobStatus.model_fields if key in reply}
                return JobStatus(**status) if status else None, reply["is_alive"]
