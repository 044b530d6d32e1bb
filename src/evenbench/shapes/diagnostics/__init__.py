"""Diagnostics: tests of a machine, which run to their end and say what they found."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.diagnostics.rules import DiagnosticRules
from evenbench.shapes.diagnostics.view import DiagnosticView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.diagnostics.rounds import DiagnosticRounds

    return DiagnosticRounds


SHAPE = Shape("diagnostic", DiagnosticRules, DiagnosticView, _rounds)
