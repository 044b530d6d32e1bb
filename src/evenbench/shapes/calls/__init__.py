"""Calls: one model that answers again and again. Each call is a step, so they are timed as steps are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.calls.rules import CallRules
from evenbench.shapes.calls.view import CallView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.calls.rounds import CallRounds

    return CallRounds


SHAPE = Shape("calls", CallRules, CallView, _rounds)
