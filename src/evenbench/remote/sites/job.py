"""One launch on one site. Each kind of site says how it is started, watched and removed."""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from ruamel.yaml import YAML

from evenbench.records.launches import JobStatus
from evenbench.remote.sites.errors import SiteError, UnreachableError
from evenbench.remote.sites.line import Line
from evenbench.remote.sites.shipment import Shipment, far_keys
from evenbench.store.listing import RESULTS, records_in
from evenbench.study.site_config import SiteConfig

Config = TypeVar("Config", bound=SiteConfig)


@dataclass(frozen=True)
class Node:
    name: str
    gpus: int
    #: Why it takes no job, in its cluster's words.
    trouble: str = ""

    @classmethod
    def on(cls, site: SiteConfig, name: str, gpus: int, trouble: str) -> Node:
        return cls(name, gpus, trouble or f"short of GPUs, with {gpus} of {site.gpu_count}" * (gpus < site.gpu_count))


class Job(ABC, Generic[Config]):
    """Its methods raise SiteError. All but `start` may be called again, and by another process."""

    #: The longest rest between two looks.
    poll_s = 1.0

    def __init__(self, site: Config, name: str, inbox: Path, tell: Callable[[str], None] = lambda _: None) -> None:
        self.site, self.name, self.inbox, self.tell = site, name, inbox, tell
        #: Its folder on the site, which every launch of one run shares.
        self.folder = name.rpartition("-")[0]
        self._line: Line | None = None
        self._greeting: dict[str, Any] = {}

    @abstractmethod
    def script(self, shipment: Shipment) -> str:
        """Return what its engine is given."""

    @abstractmethod
    def reach(self) -> None:
        """Make sure that the site answers, changing nothing."""

    @abstractmethod
    def start(self, shipment: Shipment, variables: str) -> None:
        """Return once the job needs this machine no more."""

    @abstractmethod
    def look(self) -> JobStatus:
        """Bring new records into the inbox, and say how the job stands."""

    @abstractmethod
    def remove(self) -> None:
        """Stop the job, keep what records can be had, and leave nothing behind."""

    @abstractmethod
    def _agent_command(self) -> list[str]:
        """Return the command that reaches the agent."""

    def nodes(self, only: str | None = None) -> list[Node]:
        """List those of a cluster that the site's keys allow, or `only` the one of that name."""
        return []

    def _check_node(self, name: str | None) -> None:
        if name and (trouble := {node.name: node.trouble for node in self.nodes(name)}.get(name, "absent")):
            raise SiteError(f"the node {name} is {trouble}")

    def pinned(self) -> dict[str, str]:
        return {}

    @property
    def is_done(self) -> bool:
        return (self.inbox / RESULTS).exists()

    def close(self) -> None:
        line, self._line = self._line, None
        if line:
            line.close()

    def _ask(self, do: str, attached: IO[bytes] | None = None, **fields: Any) -> Any:
        try:
            if self._line is None:
                self._line, have = Line(self._agent_command()), records_in(self.inbox)
                self._greeting = self._line.ask("open", home=far_keys(self.site).home, job=self.folder, have=have)
            return self._line.ask(do, attached, self.inbox, **fields)
        except (UnreachableError, OSError):
            self.close()
            raise

    def _collect(self) -> tuple[JobStatus | None, bool]:
        """Return what the agent last noted, if anything, and whether a supervisor runs beside it."""
        while True:
            reply = self._ask("collect")
            for line in reply["lines"]:
                self.tell(line)
            if not reply["has_more"]:
                noted = JobStatus(state=reply["state"], words=reply["words"]) if "state" in reply else None
                return noted, reply["is_alive"]


def as_yaml(*documents: dict[str, Any]) -> str:
    """By the rules of YAML 1.1, which Kubernetes and SkyPilot read, so that `no` and `1:30` stay text."""
    texts = []
    for document in documents:
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.version, yaml.default_flow_style, yaml.width = (1, 1), False, 10**6
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.representer.ignore_aliases = lambda _: True
        yaml.dump(document, text)
        texts.append(text.getvalue().partition("---\n")[2])
    return "---\n".join(texts)


def without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}
