"""Logs: the figures are read from what another program printed, whether the harness ran it or not."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.logs.rules import LogRules
from evenbench.shapes.logs.view import LogView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.logs.rounds import LogRounds

    return LogRounds


SHAPE = Shape("imported", LogRules, LogView, _rounds)
