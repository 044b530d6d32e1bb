"""Restartable jobs: they run to their end through failures, and mark their steps on the way."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.restartable.rules import RestartableRules
from evenbench.shapes.restartable.view import RestartableView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.restartable.rounds import RestartableRounds

    return RestartableRounds


SHAPE = Shape("tracked", RestartableRules, RestartableView, _rounds)
