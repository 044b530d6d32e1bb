"""Steps: loops that the harness can pause, so that contenders are timed in turns and checked step by step.

Bare commands come here too. Whether one works in steps is learnt by running it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from evenbench.analysis.rows import Ranking
from evenbench.records.checks import CheckRound
from evenbench.records.index import TrialIndex
from evenbench.shapes import Shape
from evenbench.shapes.steps.open_division import OpenDivisionRules, OpenDivisionView
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.view import StepView

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


def _rules(index: TrialIndex, checks: CheckRound | None) -> StepRules:
    return OpenDivisionRules(index, checks) if index.comparison.division == "open" else StepRules(index, checks)


def _view(ranking: Ranking) -> StepView:
    return OpenDivisionView(ranking) if isinstance(ranking.rules, OpenDivisionRules) else StepView(ranking)


def _rounds() -> type[Rounds]:
    from evenbench.shapes.steps.rounds import StepRounds

    return StepRounds


SHAPE = Shape("stepped", _rules, _view, _rounds)
