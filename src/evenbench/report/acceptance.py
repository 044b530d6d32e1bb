"""Whether a cluster passed, in words and tables. Also the table of ranks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from evenbench.analysis.rows import ComparisonResult
from evenbench.analysis.runs import Analysis
from evenbench.records.acceptance import Acceptance, Expectation, Judgement
from evenbench.report.cells import NOTHING, Cell, Grid, figure
from evenbench.report.sentences import format_speedup, join
from evenbench.util.units import count_of, format_bytes, format_seconds

MOST_RANKS, MOST_NAMED = 16, 8
ORDER = ("fail", "unknown", "pass")
PASSING = "A node passes unless it is shown to be slower than the others' median. Its interval says how slow it may be."


@dataclass(frozen=True)
class Verdict:
    outcome: str
    headline: str
    #: The failures and the doubts, one a line.
    findings: list[str]
    tables: list[tuple[str, Grid]]


def verdict_of(findings: Analysis) -> Verdict | None:
    if not (acceptance := findings.acceptance):
        return None
    titles = {section.summary.id: section.summary.title for section in findings.sections}
    judgements = sorted(acceptance.judgements, key=lambda one: ORDER.index(one.outcome))
    has_rivals = len({one.contender for one in judgements} - {None}) > 1

    def subject(one: Judgement) -> list[str]:
        work = ", ".join(filter(None, (titles.get(one.comparison or ""), one.contender if has_rivals else None)))
        return [one.site or "the study", work]

    tables, names = [], ["site", "workload", "outcome"]
    if rows := [
        [*map(Cell, subject(one)), _outcome(one), Cell(_limits(one.expected)), _measured(one, one.expected.metric)]
        for one in judgements
        if one.expected
    ]:
        tables.append(("Expectations", Grid([*names, "expected", "measured"], rows)))
    if nodes := [one for one in judgements if not one.expected]:
        rows = [[*map(Cell, subject(one)), _outcome(one), Cell(one.verdict or "–"), _share(one)] for one in nodes]
        tables.append(("Nodes", Grid([*names, "verdict", "speed against the rest"], rows, [PASSING])))
    said = [f"{', '.join(filter(None, subject(one)))}: {_finding(one)}." for one in judgements if one.outcome != "pass"]
    return Verdict(acceptance.outcome, _headline(acceptance), said, tables)


def ranks(section: ComparisonResult) -> Iterator[tuple[str, Grid]]:
    for entry in (entry for entry in section.entries if entry.row.ranks):
        slowest = sorted(entry.row.ranks, key=lambda rank: -(rank.own_s or rank.step_s))[:MOST_RANKS]
        if entry.node and all(rank.verdict != "slower" for rank in slowest):
            continue  # Or a cluster's report would have such a table for every node.
        rows = [
            [
                Cell(rank.name),
                figure(rank.step_s, format_seconds),
                figure(rank.own_s, format_seconds),
                Cell(format_speedup(rank.speedup), rank.speedup.value) if rank.speedup else NOTHING,
                Cell(rank.verdict, kind=rank.verdict) if rank.verdict else NOTHING,
            ]
            for rank in sorted(slowest, key=lambda rank: rank.rank)
        ]
        notes = [f"The slowest {MOST_RANKS} of {len(entry.row.ranks):,}."] * (len(entry.row.ranks) > MOST_RANKS)
        titles = [f"ranks of {entry.label}", "step", "own work", "against the rest", "verdict"]
        width = len(titles) if slowest[0].own_s else 2
        yield f"Ranks of {entry.label}", Grid(titles[:width], [row[:width] for row in rows], notes)


def _headline(acceptance: Acceptance) -> str:
    def named(nodes: list[str]) -> str:
        return join([*nodes[:MOST_NAMED], *[f"{len(nodes) - MOST_NAMED} more"] * (len(nodes) > MOST_NAMED)])

    parts = [f"{named(acceptance.slow_nodes)} ran slower than the rest"] if acceptance.slow_nodes else []
    parts += [f"{named(acceptance.failed_nodes)} did not finish rightly"] if acceptance.failed_nodes else []
    nodes = [one for one in acceptance.judgements if not one.expected]
    if not parts and any(one.outcome == "unknown" for one in nodes):
        parts.append("not every node could be judged")
    elif nodes and not parts:
        lows = [one.low for one in nodes if one.low and one.outcome == "pass"]
        bound = f", and each has at least {min(lows):.0%} of their speed" if len(lows) == len(nodes) else ""
        parts.append(f"no node is shown to be slower than the rest{bound}")
    if outcomes := [one.outcome for one in acceptance.judgements if one.expected]:
        doubts = f", and {outcomes.count('unknown')} can't be told" * ("unknown" in outcomes)
        parts.insert(
            0 if "fail" in outcomes else len(parts),
            f"{outcomes.count('pass')} of {count_of(len(outcomes), 'expected figure')} met{doubts}",
        )
    return f"{acceptance.outcome.capitalize()}: {'; '.join(parts)}."


def _finding(judgement: Judgement) -> str:
    reason = (judgement.reason or "").rstrip(".")
    if not (expected := judgement.expected):
        return reason or f"it has {_share(judgement).text} the speed of the rest"
    found = "" if judgement.value is None else f", and it is {_measured(judgement, expected.metric).text}"
    return f"expected {_limits(expected)}{found}{reason and '; '}{reason}"


def _outcome(judgement: Judgement) -> Cell:
    return Cell(judgement.outcome, kind={"pass": "same", "fail": "failed"}.get(judgement.outcome, "unknown"))


def _limits(expected: Expectation) -> str:
    bounds = (("≥", expected.at_least), ("≤", expected.at_most))
    said = (f"{sign} {_shown(expected.metric, limit)}" for sign, limit in bounds if limit is not None)
    return f"{expected.metric} {' and '.join(said)}"


def _measured(judgement: Judgement, metric: str) -> Cell:
    if judgement.value is None:
        return NOTHING
    show, low, high = partial(_shown, metric), judgement.low, judgement.high
    bounds = "" if low is None or high is None else f" ({show(low)}–{show(high)})"
    return Cell(show(judgement.value) + bounds, judgement.value)


def _share(judgement: Judgement) -> Cell:
    return _measured(judgement, "×")


def _shown(metric: str, value: float) -> str:
    if metric == "×":
        return f"{value:.2f}×"
    if "bytes" in metric:
        return format_bytes(value) + "/s" * metric.endswith("_per_s")
    return format_seconds(value) if metric.endswith("_s") and "_per_" not in metric else f"{value:,.4g}"
