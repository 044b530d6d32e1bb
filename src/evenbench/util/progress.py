"""How long-running parts tell the user what they are doing, and how long that will take."""

from __future__ import annotations

import math
import time

from evenbench.util.units import format_bytes

#: Less than this of watching says too little of a rate.
SHORTEST_WATCH_S = 2.0


class Progress:
    """Receives progress messages, and drops them. The command line passes a subclass that prints."""

    _expected_end: float | None = None
    _may_take_longer = False

    def status(self, text: str) -> None:
        """Show what is going on now, in place of the last status."""

    def expect(self, seconds: float | None, or_more: bool = False) -> None:
        """Show beside each later status what is left of these seconds. None ends that."""
        self._expected_end = time.monotonic() + seconds if seconds and seconds < math.inf else None
        self._may_take_longer = or_more

    def with_time_left(self, status: str) -> str:
        left_s = self._expected_end - time.monotonic() if self._expected_end else 0
        has_own_estimate = status.endswith(" left")
        if has_own_estimate or left_s < 1:
            return status
        return f"{status}, {format_clock(left_s)}{' or more' if self._may_take_longer else ''} left"

    def line(self, text: str) -> None:
        """Print a line that stays."""

    def warn(self, text: str) -> None:
        """Print a warning that stays."""


class Countdown:
    """Estimates when a piece of work ends, from how fast it has moved since it was first asked about."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None

    def left(self, share_done: float) -> str:
        """Return words to append to a status, which are empty until there is an estimate."""
        now = time.monotonic()
        self._first = self._first or (now, share_done)
        started, first_share = self._first
        if now - started < SHORTEST_WATCH_S or not first_share < share_done < 1:
            return ""
        return f", {format_clock((now - started) * (1 - share_done) / (share_done - first_share))} left"

    def of_bytes(self, done: float, total: float) -> str:
        return f"{format_bytes(done)} of {format_bytes(total)}{self.left(done / total)}"


def format_clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
