"""Whether a cluster passed, in words and short tables. Also the tables of ranks."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evenbench.analysis.gates.acceptance import WORST_FIRST
from evenbench.analysis.rows import Ranking
from evenbench.analysis.runs import Analysis
from evenbench.records.acceptance import Acceptance, Expectation, Judgement
from evenbench.records.metrics import spec_of
from evenbench.report.cells import NOTHING, Cell, Grid, figure
from evenbench.report.sentences import format_speedup
from evenbench.report.view import Titled
from evenbench.util.units import count_of, format_seconds
from evenbench.util.words import first_few

MOST_RANKS = 16
MOST_NAMED = 8
MOST_FINDINGS = 40
KINDS = {"pass": "same", "fail": "failed", "unknown": "unknown"}
PASSING = (
    "A node passes unless it is shown to be slower than the others' median. The last column says how much slower a "
    "steady node must be for that."
)


@dataclass(frozen=True)
class AcceptanceReport:
    outcome: str
    headline: str
    #: The failures and the doubts, one a line.
    findings: list[str]
    #: What is worth knowing and fails nothing, and what could not be checked.
    notes: list[str]
    tables: list[Titled]


class WorkNames:
    """Names what each judgement is about."""

    def __init__(self, analysis: Analysis, acceptance: Acceptance) -> None:
        self._titles = {ranking.summary.id: ranking.summary.title for ranking in analysis.rankings}
        self._has_rivals = len({judgement.contender for judgement in acceptance.judgements} - {None}) > 1

    def of(self, judgement: Judgement) -> str:
        if judgement.about == "health":
            return "health"
        return _listed(self._titles.get(judgement.comparison or ""), judgement.contender if self._has_rivals else None)


def report_of(analysis: Analysis) -> AcceptanceReport | None:
    if not (acceptance := analysis.acceptance):
        return None
    names = WorkNames(analysis, acceptance)
    judgements = sorted(acceptance.judgements, key=lambda judgement: WORST_FIRST.index(judgement.outcome))
    findings = _lines([judgement for judgement in judgements if judgement.outcome != "pass"], names)
    remarks = [each for each in judgements if each.outcome == "pass" and each.about != "work" and each.reason]
    margin = max((ranking.summary.margin for ranking in analysis.rankings), default=0.0)
    tables = [("Expectations", _expectations(judgements, names)), ("Checks", _checks(acceptance, names, margin))]
    return AcceptanceReport(
        acceptance.outcome,
        _headline(acceptance),
        findings,
        [*acceptance.not_checked, *_lines(remarks, names)],
        [(title, grid) for title, grid in tables if grid.rows],
    )


def worst_of(judgements: list[Judgement]) -> Judgement:
    return min(judgements, key=lambda judgement: WORST_FIRST.index(judgement.outcome))


def outcome_cell(judgement: Judgement) -> Cell:
    return Cell(judgement.outcome, kind=KINDS[judgement.outcome])


def _lines(judgements: list[Judgement], names: WorkNames) -> list[str]:
    """Say each thing once: for all of a site's workloads that share it, and then for all the sites that do."""
    works: dict[tuple[str, str], list[str]] = defaultdict(list)
    open_figures = [each for each in judgements if each.expected and each.outcome == "unknown"]
    for judgement in judgements:
        site = judgement.site or "the study"
        work = f"link {judgement.link}" if judgement.link else names.of(judgement)
        # Many figures that decide nothing would bury the failures. The tables have them.
        hides_figure = len(open_figures) > MOST_NAMED and judgement.outcome == "unknown"
        works[site, _finding(judgement, hides_figure)].append(work)
    sites: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (site, finding), titles in works.items():
        are_workloads = not any(title.startswith("link ") for title in titles)
        work = f"{len(titles)} workloads" if len(titles) > 2 and are_workloads else _named(titles)
        sites[work, finding].append(site)
    lines = [f"{_listed(_named(of_line), work)}: {finding}." for (work, finding), of_line in sites.items()]
    if len(lines) > MOST_FINDINGS:
        return [*lines[:MOST_FINDINGS], f"The JSON's `acceptance` has {len(lines) - MOST_FINDINGS:,} more."]
    return lines


def _expectations(judgements: list[Judgement], names: WorkNames) -> Grid:
    """Give each row a line or, for many nodes, give one line to the worst of those with each outcome."""
    groups: dict[tuple[str, str, str], list[Judgement]] = defaultdict(list)
    for judgement in judgements:
        if judgement.expected:
            groups[names.of(judgement), _limits(judgement.expected), judgement.outcome].append(judgement)
    lines = []
    for (work, limits, _), group in groups.items():
        expected = group[0].expected
        assert expected
        shown = [(judgement.site or "the study", judgement) for judgement in group]
        if len(group) > MOST_NAMED:
            worst = max if expected.at_least is None else min
            shown = [(f"the worst of {len(group):,}", worst(group, key=lambda judgement: judgement.value or 0))]
        for site, judgement in shown:
            lines.append([Cell(site), Cell(work), outcome_cell(judgement), Cell(limits), measured_cell(judgement)])
    return Grid(["site", "workload", "outcome", "expected", "measured"], lines)


def _checks(acceptance: Acceptance, names: WorkNames, margin: float) -> Grid:
    """Count the outcomes of each workload's nodes, of their health, and of the links."""
    groups: dict[str, dict[object, list[Judgement]]] = defaultdict(lambda: defaultdict(list))
    for judgement in acceptance.judgements:
        if not judgement.expected:
            groups[names.of(judgement)][judgement.site, judgement.link].append(judgement)
    lines = []
    has_speeds = False
    for work, by_place in groups.items():
        judged = list(map(worst_of, by_place.values()))
        counts = [sum(judgement.outcome == outcome for judgement in judged) for outcome in KINDS]
        timed = [judgement for judgement in judged if judgement.value]
        slowest = speed_cell(min(timed, key=lambda judgement: judgement.value or 0)) if timed else NOTHING
        widths = [each.high / each.value - 1 for each in timed if each.high and each.value]
        least = figure(max(margin, statistics.median(widths)) if widths else None, "{:.1%}".format)
        has_speeds |= bool(widths)
        lines.append([Cell(work), outcome_cell(worst_of(judged)), *(Cell(f"{n:,}", n) for n in counts), slowest, least])
    titles = ["check", "outcome", *KINDS, "slowest against the rest", "named from"]
    return Grid(titles, lines, [PASSING] if has_speeds else []).without_empty_columns()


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
    clauses = _faults(acceptance) or _without_faults(acceptance)
    if outcomes := [judgement.outcome for judgement in acceptance.judgements if judgement.expected]:
        clause = f"{outcomes.count('pass'):,} of {count_of(len(outcomes), 'expected figure')} met"
        if "unknown" in outcomes:
            clause += f", and {outcomes.count('unknown'):,} can't be told"
        clauses.insert(0 if "fail" in outcomes else len(clauses), clause)
    return f"{acceptance.outcome.capitalize()}: {'; '.join(clauses)}."


def _faults(acceptance: Acceptance) -> list[str]:
    sentences = {
        "{} ran slower than the rest": acceptance.slow_nodes,
        "{} failed a test or could not run": acceptance.failed_nodes,
        "{} showed a hardware fault": acceptance.unhealthy_nodes,
        "a bad link was found at {}": acceptance.bad_links,
    }
    clauses = [sentence.format(_named(names)) for sentence, names in sentences.items() if names]
    # Those of a lone machine, or of all nodes together, name no node.
    failed = [str(each.site) for each in acceptance.judgements if each.outcome == "fail" and not each.expected]
    if failed and not clauses:
        clauses.append(f"a check failed on {_named(list(dict.fromkeys(failed)))}")
    if clauses and acceptance.unknown_nodes:
        clauses.append(f"{count_of(len(acceptance.unknown_nodes), 'node')} could not be judged")
    return clauses


def _without_faults(acceptance: Acceptance) -> list[str]:
    checks = [judgement for judgement in acceptance.judgements if not judgement.expected]
    if acceptance.unknown_nodes:
        return [f"{_named(acceptance.unknown_nodes)} could not be judged"]
    if any(check.outcome == "unknown" for check in checks):
        return ["not every check could be judged"]
    if lows := [check.low for check in checks if check.low]:
        return [f"no node is shown to be slower than the rest, and each has at least {min(lows):.0%} of their speed"]
    return ["no check found a fault"] if checks else []


def _named(names: list[str]) -> str:
    return first_few(names, MOST_NAMED)


def _listed(*names: str | None) -> str:
    return ", ".join(filter(None, names))


def _finding(judgement: Judgement, hides_figure: bool) -> str:
    reason = (judgement.reason or "").rstrip(".")
    if not (expected := judgement.expected):
        return reason or f"it has {speed_cell(judgement).text} the speed of the rest"
    text = f"expected {_limits(expected)}"
    if judgement.value is not None and not hides_figure:
        text += f", and it is {measured_cell(judgement).text}"
    return f"{text}; {reason}" if reason else text


def _limits(expected: Expectation) -> str:
    show = _format_of(expected)
    bounds = {"≥": expected.at_least, "≤": expected.at_most}
    limits = [f"{sign} {show(limit)}" for sign, limit in bounds.items() if limit is not None]
    return f"{expected.metric} {' and '.join(limits)}"


def _format_of(expected: Expectation) -> Callable[[float], str]:
    """Show times and sizes with their units, and all else as the plain number that the study gave."""
    spec = spec_of(expected.metric)
    return spec.show if spec.unit in ("s", "B", "B/s") else "{:,.4g}".format


def measured_cell(judgement: Judgement) -> Cell:
    return _interval(judgement, _format_of(judgement.expected)) if judgement.expected else NOTHING


def speed_cell(judgement: Judgement) -> Cell:
    return _interval(judgement, "{:.2f}×".format)


def _interval(judgement: Judgement, show: Callable[[float], str]) -> Cell:
    if judgement.value is None:
        return NOTHING
    text = show(judgement.value)
    if judgement.low is not None and judgement.high is not None:
        text += f" ({show(judgement.low)}–{show(judgement.high)})"
    return Cell(text, judgement.value)
