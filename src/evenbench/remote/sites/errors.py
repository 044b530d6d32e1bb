"""What goes wrong on a site. The messages quote the program that reported it."""

from __future__ import annotations

from evenbench.errors import EvenbenchError


class SiteError(EvenbenchError):
    """The site's job can't go on."""

    node_fault = False


class UnreachableError(SiteError):
    """The site gave no answer. Its job may well be going on."""


class NodeError(SiteError):
    """A node of the cluster is at fault."""

    node_fault = True


class BusyError(SiteError):
    """The site has no room for a connection or a job just now, or its node is away."""

    def __init__(self, message: str, is_queue: bool = False, node_fault: bool = False) -> None:
        super().__init__(message)
        self.node_fault = node_fault
        #: True if room is sure to come, so that it is waited for without limit.
        self.is_queue = is_queue
