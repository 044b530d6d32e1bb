"""What goes wrong on a site. The messages quote the program that reported it."""

from __future__ import annotations

from evenbench.errors import EvenbenchError


class SiteError(EvenbenchError):
    """The site's job can't go on."""


class UnreachableError(SiteError):
    """The site gave no answer. Its job may well be going on."""


class NodeError(SiteError):
    """A node of the cluster is at fault."""


class BusyError(SiteError):
    """The site has no room for a connection or a job just now."""

    def __init__(self, message: str, is_queue: bool = False) -> None:
        super().__init__(message)
        #: True if room is sure to come, so that it is waited for without limit.
        self.is_queue = is_queue
