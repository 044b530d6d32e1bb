"""Finds the evaluations and saves between the step lines of a console log."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from evenbench.logparse.lines import date_in, plausible, prefix_of
from evenbench.logparse.steps import Log


@dataclass(frozen=True)
class PauseMessage:
    """What a program prints for an evaluation or a save."""

    marker: bytes
    #: Follows the marker. Its group `step` is the step before the pause, and `seconds` the pause's length.
    rest: re.Pattern[bytes] = re.compile(b"")
    #: Whether training goes on at the very date of the message.
    is_the_end: bool = False


class Pauses:
    """The pauses of one block of text, which are handed to the log as reading passes them."""

    def __init__(self, messages: Sequence[PauseMessage], block: bytes) -> None:
        self._block = block
        self._found: list[tuple[int, PauseMessage]] = []
        for message in messages:
            at = block.find(message.marker)
            while at >= 0:
                self._found.append((at, message))
                at = block.find(message.marker, at + 1)
        self._found.sort(key=lambda found: -found[0])

    def take_before(self, position: int, log: Log) -> None:
        while self._found and self._found[-1][0] < position:
            at, message = self._found.pop()
            match = message.rest.match(self._block, at + len(message.marker))
            if not match:
                continue
            groups = match.groupdict()
            step = int(groups["step"]) if "step" in groups else None
            seconds = plausible(groups["seconds"]) if "seconds" in groups else math.nan
            clock = date_in(prefix_of(self._block, at))
            if message.is_the_end and step is not None and not math.isnan(clock):
                log.pause_until(step, clock)
            else:
                log.pause(seconds, after_step=step, clock=clock)
