"""What the HTML page and the Markdown write-up both hold, handed to their templates."""

from __future__ import annotations

import itertools
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evenbench import __version__
from evenbench.analysis.rows import ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.report import acceptance, brief, charts, diff, provenance, sentences, suite, tables, tuning, why
from evenbench.report.cells import Grid
from evenbench.report.svg import Chart
from evenbench.report.view import Report, Titled, View
from evenbench.util.words import join

TEMPLATES = Path(__file__).with_name("templates")
#: Past these, comparisons have tables only, which keeps a large report small.
MOST_CHARTED = 24
MOST_CHARTED_ROWS = 200
LOG_LINES = 25


@dataclass(frozen=True)
class Part:
    """One ranking's part of the document."""

    title: str
    settings: str
    headline: str
    answer: str | None
    causes: list[str]
    method: str | None
    recommendations: list[str]
    price: str | None
    #: The whole table; its verdicts with the few figures that decide; and all its figures without the verdicts.
    results: Grid
    main: Grid
    figures: Grid
    matrix: Grid | None
    details: list[Titled]
    work: Grid | None
    costs: Grid | None
    ease: Grid | None
    charts: list[Chart]
    evidence: list[str]
    #: A contender's name, how many figures it has, and the worst of them.
    tensors: list[tuple[str, int, Grid]]
    problems: list[tuple[str, str]]
    log_tails: list[tuple[str, str]]
    #: Contenders' names, and links to their traces.
    profiles: list[tuple[str, str]]

    @property
    def described(self) -> str:
        return f"{self.title}: {self.settings}"


def contents(report: Report, folder: Path, with_details: bool = True) -> dict[str, Any]:
    """Return the templates' variables. Links start from `folder`."""
    analysis = report.analysis
    rows_so_far = itertools.accumulate(len(ranking.rows) for ranking in analysis.rankings)
    charted = min(MOST_CHARTED, max(1, sum(rows <= MOST_CHARTED_ROWS for rows in rows_so_far)))
    warnings = sentences.overall_warnings(analysis)
    if charted < len(analysis.rankings):
        warnings.append(f"Only the first {charted} comparisons have charts and figures per tensor.")
    return {
        "title": ", ".join(dict.fromkeys(run.manifest.plan.name for run in analysis.runs)) or "evenbench",
        "overall": sentences.overall(analysis),
        "brief": brief.brief(report),
        "version": __version__,
        "dates": ", ".join(sorted({site.created[:10] for site in analysis.sites})),
        "hardware": "; ".join(dict.fromkeys(map(provenance.hardware, analysis.sites))),
        "parts": [
            _part(analysis, view, folder, with_details and number < charted) for number, view in enumerate(report.views)
        ],
        "verdict": acceptance.report_of(analysis),
        "diff": diff.report_of(analysis),
        "tune": tuning.report_of(report),
        "suite": suite.table(analysis),
        "sweeps": list(itertools.islice(report.sweep_charts(), MOST_CHARTED)) if with_details else [],
        "warnings": warnings,
        "prices": provenance.price_lines(analysis),
        "caveat": provenance.INSTANCE_CAVEAT,
        "sites": provenance.site_table(analysis),
        "versions": provenance.version_table(report),
        "commits": provenance.commit_lines(analysis),
        "commands": [
            f"evenbench reproduce {shlex.quote(str(run.path.relative_to(run.known_as.parent)))}"
            for run in analysis.runs
            if not run.manifest.machines
        ],
    }


def _part(analysis: Analysis, view: View, folder: Path, detailed: bool) -> Part:
    ranking = view.ranking
    rank_by = analysis.rank_by
    title = ranking.summary.title
    if sum(other.summary.title == title for other in analysis.rankings) > 1 and ranking.rows:
        title += f", on {join(list(dict.fromkeys(result.site for result in ranking.results)))}"
    checked = [row for row in ranking.rows if row.tensors and detailed][: charts.MOST_ROWS]
    columns = tables.result_columns(view)
    return Part(
        title=title,
        settings=provenance.settings_line(ranking.comparison.params if ranking.comparison else {}),
        headline=sentences.headline(view, rank_by),
        answer=sentences.answer(view, rank_by) if len(ranking.rows) > 1 else None,
        causes=why.sentences(ranking),
        method=sentences.method(view, rank_by),
        recommendations=sentences.recommendations(view),
        price=brief.price_of_work(ranking),
        results=tables.results(view, rank_by, columns),
        main=tables.results(view, rank_by, tables.main_columns(view, columns)),
        figures=tables.results(view, rank_by, columns, is_continued=True),
        matrix=tables.matrix(ranking),
        details=tables.details(view),
        work=view.work_table(),
        costs=tables.costs(ranking),
        ease=tables.ease(view),
        charts=[chart for chart in view.charts(rank_by) if chart] if detailed else [],
        evidence=sentences.evidence(view),
        tensors=[(row.label, len(row.tensors), tables.tensors(row)) for row in checked],
        problems=sentences.problems(ranking),
        log_tails=[(row.label, tail) for row in ranking.rows if (tail := _log_tail(row))],
        profiles=[
            (row.label, f"./{quote(os.path.relpath(row.result.profile, folder))}")
            for row in ranking.rows
            if row.result.profile
        ],
    )


def _log_tail(row: ResultRow) -> str:
    log = next((trial.log for trial in row.trials if trial.failure), None)
    tail = row.run.log_tails.get(log, "") if row.run and log else ""
    return "\n".join(tail.expandtabs(4).strip().splitlines()[-LOG_LINES:])
