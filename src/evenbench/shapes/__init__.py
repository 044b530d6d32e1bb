"""The shapes of job that can be compared. Each folder here is one, and its `SHAPE` brings all that depends on it.

The engine, the analysis and the reports know no shape. They are handed its `Rounds`, `Rules` and `View`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from evenbench.analysis.rows import Ranking
from evenbench.analysis.rules import Rules, RulesFor
from evenbench.analysis.runs import Analysis, analyse_runs
from evenbench.errors import InputError
from evenbench.records.checks import CheckRound
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Comparison
from evenbench.records.prices import Price
from evenbench.records.results import RankBy
from evenbench.records.stored import StoredRun
from evenbench.report.view import Report, View

if TYPE_CHECKING:
    from evenbench.shapes.rounds import Rounds


@dataclass(frozen=True)
class Shape:
    #: What a workload gives as its `shape`, and a run stores.
    name: str
    #: Its metrics, its check, what ranks it, and its gates.
    rules: RulesFor
    #: Its tables, charts and sentences.
    view: Callable[[Ranking], View]
    #: Imports the class that runs its trials. That needs the engine, which reading a run does not.
    rounds: Callable[[], type[Rounds]]


@cache
def shapes() -> dict[str, Shape]:
    folders = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__) if module.ispkg]
    return {folder.SHAPE.name: folder.SHAPE for folder in folders}


def shape_of(comparison: Comparison) -> Shape:
    if comparison.shape not in shapes():
        raise InputError(
            f"{comparison.title} has jobs of the shape {comparison.shape!r}, which this evenbench lacks. Upgrade it."
        )
    return shapes()[comparison.shape]


def rules_for(index: TrialIndex, checks: CheckRound | None) -> Rules:
    return shape_of(index.comparison).rules(index, checks)


def analyse(runs: Sequence[StoredRun], prices: Mapping[str, Price] | None = None, rank_by: RankBy = "time") -> Analysis:
    """Judge stored runs, each comparison by its shape's rules."""
    return analyse_runs(runs, rules_for, prices or {}, rank_by)


def report_of(analysis: Analysis) -> Report:
    """Give each ranking its shape's view. One that has only stored verdicts gets the plain view."""
    views = [
        shape_of(ranking.comparison).view(ranking) if ranking.comparison else View(ranking)
        for ranking in analysis.rankings
    ]
    return Report(analysis, views)
