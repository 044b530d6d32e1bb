"""Whole jobs: they run to their end and write one file, which the harness grades."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.shapes import Shape
from evenbench.shapes.whole_jobs.rules import WholeJobRules
from evenbench.shapes.whole_jobs.view import WholeJobView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rounds() -> type[Rounds]:
    from evenbench.shapes.whole_jobs.rounds import WholeJobRounds

    return WholeJobRounds


SHAPE = Shape("batch", WholeJobRules, WholeJobView, _rounds)
