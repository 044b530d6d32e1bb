"""Serving: the contenders are servers, and the harness makes the requests."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.serving.rules import ServingRules
from evenbench.shapes.serving.view import ServingView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.serving.rounds import ServingRounds

    return ServingRounds


SHAPE = Shape("service", ServingRules, ServingView, _rounds)
