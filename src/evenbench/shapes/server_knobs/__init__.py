"""A server's knobs: a tune of one built-in engine, for the most work within its latency limits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.server_knobs.rules import ServerKnobRules
from evenbench.shapes.serving.view import ServingView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.server_knobs.rounds import ServerKnobRounds

    return ServerKnobRounds


SHAPE = Shape("server-knobs", ServerKnobRules, ServingView, _rounds)
