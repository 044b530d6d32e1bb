"""Knobs: a tune of an unedited PyTorch script. It works in steps, and is ranked on the time of its whole job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.knobs.rules import KnobRules
from evenbench.shapes.knobs.view import KnobView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.knobs.rounds import KnobRounds

    return KnobRounds


SHAPE = Shape("knobs", KnobRules, KnobView, _rounds)
