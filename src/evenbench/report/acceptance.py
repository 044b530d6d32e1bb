"""Whether a cluster passed, in words and tables. Also the tables of ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evenbench.analysis.gates.acceptance import WORST_FIRST
from evenbench.analysis.rows import Ranking
from evenbench.analysis.runs import Analysis
from evenbench.records.acceptance import Acceptance, Expectation, Judgement
from evenbench.records.metrics import spec_of
from evenbench.report.cells import NOTHING, Cell, Grid, figure
from evenbench.report.sentences import format_speedup, join
from evenbench.report.view import Titled
from evenbench.util.units import count_of, format_seconds

MOST_RANKS = 16
MOST_NAMED = 8
PASSING = "A node passes unless it is shown to be slower than the others' median. Its interval says how slow it may be."


@dataclass(frozen=True)
class AcceptanceReport:
    outcome: str
    headline: str
    #: The failures and the doubts, one a line.
    findings: list[str]
    tables: list[Titled]


def report_of(analysis: Analysis) -> AcceptanceReport | None:
    if not (acceptance := analysis.acceptance):
        return None
    titles = {ranking.summary.id: ranking.summary.title for ranking in analysis.rankings}
    judgements = sorted(acceptance.judgements, key=lambda judgement: WORST_FIRST.index(judgement.outcome))
    has_rivals = len({judgement.contender for judgement in judgements} - {None}) > 1

    expectations = []
    nodes = []
    findings = []
    for judgement in judgements:
        site = judgement.site or "the study"
        work = _listed(titles.get(judgement.comparison or ""), judgement.contender if has_rivals else None)
        cells = [Cell(site), Cell(work), _outcome(judgement)]
        if expected := judgement.expected:
            expectations.append([*cells, Cell(_limits(expected)), _interval(judgement, _format_of(expected))])
        else:
            nodes.append([*cells, Cell(judgement.verdict or "–"), _speed(judgement)])
        if judgement.outcome != "pass":
            findings.append(f"{_listed(site, work)}: {_finding(judgement)}.")

    names = ["site", "workload", "outcome"]
    tables = []
    if expectations:
        tables.append(("Expectations", Grid([*names, "expected", "measured"], expectations)))
    if nodes:
        tables.append(("Nodes", Grid([*names, "verdict", "speed against the rest"], nodes, [PASSING])))
    return AcceptanceReport(acceptance.outcome, _headline(acceptance), findings, tables)


def rank_tables(ranking: Ranking) -> Iterator[Titled]:
    for row in ranking.rows:
        ranks = row.result.ranks
        slowest = sorted(ranks, key=lambda rank: -(rank.own_s or rank.step_s))[:MOST_RANKS]
        has_straggler = any(rank.verdict == "slower" for rank in slowest)
        if not ranks or (row.node and not has_straggler):  # Or a cluster's report would have one for every node.
            continue
        lines = [
            [
                Cell(rank.name),
                figure(rank.step_s, format_seconds),
                figure(rank.own_s, format_seconds),
                Cell(format_speedup(rank.speedup), rank.speedup.value) if rank.speedup else NOTHING,
                Cell(rank.verdict, kind=rank.verdict) if rank.verdict else NOTHING,
            ]
            for rank in sorted(slowest, key=lambda rank: rank.rank)
        ]
        notes = [f"The slowest {MOST_RANKS} of {len(ranks):,}."] if len(ranks) > MOST_RANKS else []
        titles = [f"ranks of {row.label}", "step", "own work", "against the rest", "verdict"]
        yield f"Ranks of {row.label}", Grid(titles, lines, notes).without_empty_columns()


def _headline(acceptance: Acceptance) -> str:
    clauses = _about_nodes(acceptance)
    if outcomes := [judgement.outcome for judgement in acceptance.judgements if judgement.expected]:
        clause = f"{outcomes.count('pass')} of {count_of(len(outcomes), 'expected figure')} met"
        if "unknown" in outcomes:
            clause += f", and {outcomes.count('unknown')} can't be told"
        clauses.insert(0 if "fail" in outcomes else len(clauses), clause)
    return f"{acceptance.outcome.capitalize()}: {'; '.join(clauses)}."


def _about_nodes(acceptance: Acceptance) -> list[str]:
    clauses = []
    if acceptance.slow_nodes:
        clauses.append(f"{_named(acceptance.slow_nodes)} ran slower than the rest")
    if acceptance.failed_nodes:
        clauses.append(f"{_named(acceptance.failed_nodes)} did not finish rightly")
    nodes = [judgement for judgement in acceptance.judgements if not judgement.expected]
    if clauses or not nodes:
        return clauses
    if any(node.outcome == "unknown" for node in nodes):
        return ["not every node could be judged"]
    lows = [node.low for node in nodes if node.low and node.outcome == "pass"]
    bound = f", and each has at least {min(lows):.0%} of their speed" if len(lows) == len(nodes) else ""
    return [f"no node is shown to be slower than the rest{bound}"]


def _named(nodes: list[str]) -> str:
    if len(nodes) > MOST_NAMED:
        return join([*nodes[:MOST_NAMED], f"{len(nodes) - MOST_NAMED} more"])
    return join(nodes)


def _listed(*names: str | None) -> str:
    return ", ".join(filter(None, names))


def _finding(judgement: Judgement) -> str:
    reason = (judgement.reason or "").rstrip(".")
    if not (expected := judgement.expected):
        return reason or f"it has {_speed(judgement).text} the speed of the rest"
    text = f"expected {_limits(expected)}"
    if judgement.value is not None:
        text += f", and it is {_interval(judgement, _format_of(expected)).text}"
    return f"{text}; {reason}" if reason else text


def _outcome(judgement: Judgement) -> Cell:
    return Cell(judgement.outcome, kind={"pass": "same", "fail": "failed"}.get(judgement.outcome, "unknown"))


def _limits(expected: Expectation) -> str:
    show = _format_of(expected)
    bounds = {"≥": expected.at_least, "≤": expected.at_most}
    limits = [f"{sign} {show(limit)}" for sign, limit in bounds.items() if limit is not None]
    return f"{expected.metric} {' and '.join(limits)}"


def _format_of(expected: Expectation) -> Callable[[float], str]:
    """Show times and sizes with their units, and all else as the plain number that the study gave."""
    spec = spec_of(expected.metric)
    return spec.show if spec.unit in ("s", "B", "B/s") else "{:,.4g}".format


def _speed(judgement: Judgement) -> Cell:
    return _interval(judgement, "{:.2f}×".format)


def _interval(judgement: Judgement, show: Callable[[float], str]) -> Cell:
    if judgement.value is None:
        return NOTHING
    text = show(judgement.value)
    if judgement.low is not None and judgement.high is not None:
        text += f" ({show(judgement.low)}–{show(judgement.high)})"
    return Cell(text, judgement.value)
