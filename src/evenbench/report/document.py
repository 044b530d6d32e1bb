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
from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.report import acceptance, charts, sentences, server_charts, servers, suite, tables, training
from evenbench.report.cells import Grid
from evenbench.report.svg import Chart

TEMPLATES = Path(__file__).with_name("templates")
#: Past these, comparisons have tables only, which keeps a large report small.
MOST_CHARTED, MOST_CHARTED_ROWS = 24, 200
LOG_LINES = 25


@dataclass(frozen=True)
class Part:
    """One comparison."""

    title: str
    settings: str
    headline: str
    answer: str | None
    method: str | None
    recommendations: list[str]
    results: Grid
    matrix: Grid | None
    latencies: Grid | None
    searches: Grid | None
    #: Further tables, with their titles.
    details: list[tuple[str, Grid]]
    scores: Grid | None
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


def contents(findings: Analysis, folder: Path, with_details: bool = True) -> dict[str, Any]:
    """Links start from `folder`."""
    rows_so_far = itertools.accumulate(len(section.entries) for section in findings.sections)
    detailed = [n == 0 or (n < MOST_CHARTED and rows <= MOST_CHARTED_ROWS) for n, rows in enumerate(rows_so_far)]
    manifests = [run.manifest for run in findings.runs]
    warnings = sentences.overall_warnings(findings)
    if not all(detailed):
        warnings.append(f"Only the first {sum(detailed)} comparisons have charts and figures per tensor.")
    sweeps = itertools.chain(server_charts.swept_curves(findings.sections), charts.sweeps(findings.sections))
    return {
        "title": ", ".join(dict.fromkeys(manifest.plan.name for manifest in manifests)) or "evenbench",
        "overall": sentences.overall(findings),
        "version": __version__,
        "dates": ", ".join(sorted({site.created[:10] for site in findings.sites})),
        "hardware": "; ".join(dict.fromkeys(map(sentences.hardware, findings.sites))),
        "parts": [
            _part(findings, folder, section, with_details and fits)
            for section, fits in zip(findings.sections, detailed, strict=True)
        ],
        "verdict": acceptance.verdict_of(findings),
        "suite": suite.table(findings),
        "sweeps": list(itertools.islice(sweeps, MOST_CHARTED * with_details)),
        "warnings": warnings,
        "prices": list(filter(None, map(sentences.price_line, findings.sites))),
        "caveat": sentences.INSTANCE_CAVEAT,
        "sites": tables.sites(findings),
        "versions": tables.versions(findings),
        "commits": [
            f"{run.path.name}: scripts at commit {git.commit[:12]} of {git.branch}"
            + (f", with changes to {', '.join(git.changed[:5])}" if git.changed else "")
            for run in findings.runs
            if (git := run.manifest.git)
        ],
        "commands": [
            f"evenbench reproduce {shlex.quote(str(run.path.relative_to(run.known_as.parent)))}"
            for run in findings.runs
            if not run.manifest.machines
        ],
    }


def _part(findings: Analysis, folder: Path, section: ComparisonResult, detailed: bool) -> Part:
    rank_by, title = findings.rank_by, section.summary.title
    if sum(other.summary.title == title for other in findings.sections) > 1 and section.entries:
        title += f", on {sentences.join(list(dict.fromkeys(row.site for row in section.rows)))}"
    checked = [entry for entry in section.entries if entry.tensors and detailed][: charts.MOST_ROWS]
    return Part(
        title=title,
        settings=tables.settings(section),
        headline=sentences.headline(section, rank_by),
        answer=sentences.answer(section, rank_by) if section.entries[1:] else None,
        method=sentences.method(section, rank_by),
        recommendations=sentences.recommendations(section),
        results=tables.results(section, rank_by, tables.result_columns(section)),
        matrix=tables.matrix(section),
        latencies=servers.latencies(section),
        searches=servers.searches(section),
        details=tables.details(section),
        scores=tables.scores(section),
        work=tables.work(section),
        costs=tables.costs(section),
        ease=tables.ease(section),
        charts=[*training.charts(section), *server_charts.curves(section), *charts.charts_of(section, rank_by)]
        if detailed
        else [],
        evidence=sentences.evidence(section),
        tensors=[(entry.label, len(entry.tensors), tables.tensors(entry)) for entry in checked],
        problems=sentences.problems(section),
        log_tails=[(entry.label, tail) for entry in section.entries if (tail := _log_tail(entry))],
        profiles=[
            (e.label, f"./{quote(os.path.relpath(e.row.profile, folder))}") for e in section.entries if e.row.profile
        ],
    )


def _log_tail(entry: ResultRow) -> str:
    log = next((trial.log for trial in entry.trials if trial.failure), None)
    tail = entry.run.log_tails.get(log, "") if entry.run and log else ""
    return "\n".join(tail.expandtabs(4).strip().splitlines()[-LOG_LINES:])
