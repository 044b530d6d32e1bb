"""How long-running parts tell the user what they are doing."""

from __future__ import annotations


class Progress:
    """Receives progress messages, and drops them. The command line passes a subclass that prints."""

    def status(self, text: str) -> None:
        """Show what is going on now, in place of the last status."""

    def line(self, text: str) -> None:
        """Print a line that stays."""

    def warn(self, text: str) -> None:
        """Print a warning that stays."""
