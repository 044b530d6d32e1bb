"""What goes wrong on a site. The messages quote the program that reported it."""

from __future__ import annotations

from evenbench.errors import EvenbenchError


class SiteError(EvenbenchError):
    """The site's job can't go on."""


class UnreachableError(SiteError):
    """The site gave no answer. Its job may well be going on."""
