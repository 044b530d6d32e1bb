"""Results as one table per comparison."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table

from evenbench.analysis.cost import OF_SECONDS
from evenbench.analysis.rows import ComparisonResult
from evenbench.analysis.runs import Analysis
from evenbench.records.results import RankBy
from evenbench.report import acceptance, sentences, servers, suite, tables
from evenbench.report.cells import Column, Grid
from evenbench.report.text import plain, say
from evenbench.util.units import count_of

STYLES = dict.fromkeys(("same", "held", "improved"), "green") | {"faster": "bold green", "tie": "cyan"}
STYLES |= dict.fromkeys(("baseline", "reference", "absent"), "dim") | {"slower": "magenta"}
STYLES |= dict.fromkeys(("different", "failed", "regressed", "changed"), "red")
STYLES |= dict.fromkeys(("unchecked", "unknown", "warning", "undecided", "not comparable"), "yellow")
NAME_WIDTH = 32
NARROW_TITLES = {"same work": "check", "peak memory": "memory"}


def print_findings(console: Console, findings: Analysis, with_ease: bool = False) -> None:
    for section in findings.sections:
        sites = {entry.site.name: entry.site for entry in section.entries if entry.site}
        named = len(findings.sites) > 1
        where = "; ".join((f"{name}: " if named else "") + sentences.hardware(site) for name, site in sites.items())
        if section.has_nodes:
            kinds = Counter(map(sentences.hardware, sites.values()))
            where = "; ".join(f"{count_of(count, 'node')} with {kind}" for kind, count in kinds.items())
        word = "from" if all(entry.contender and entry.contender.is_endpoint for entry in section.entries) else "on"
        console.print()
        console.print(plain(section.summary.title, "bold") + plain(where and f"  {word} {where}", "not bold dim"))
        short = _short_names(section)
        for name, alias in short.items():
            say(console, f"{alias.partition(' ')[0]} {name}", "dim")
        if len(section.entries) > 1 or section.ranked or not section.has_servers:
            _print_results(console, section, findings.rank_by, short)
        ease = tables.ease(section) if with_ease else None
        grids = tables.matrix(section), servers.latencies(section), servers.searches(section), tables.scores(section)
        details = dict(tables.details(section)).values()
        for grid in filter(None, (*grids, *details, tables.work(section), tables.costs(section), ease)):
            console.print()
            print_grid(console, grid.renamed(short))
        _print_words(console, section, findings.rank_by, short)
    if overall := suite.table(findings):
        console.print()
        print_grid(console, overall)
    if prices := list(filter(None, map(sentences.price_line, findings.sites))):
        console.print(plain("\n".join([*prices, sentences.INSTANCE_CAVEAT]), "dim"))
    for warning in sentences.overall_warnings(findings):
        say(console, warning, "yellow")
    if verdict := acceptance.verdict_of(findings):
        for _, grid in verdict.tables:
            console.print()
            print_grid(console, grid)
        console.print()
        for line in verdict.findings:
            say(console, line, "yellow")
        say(console, verdict.headline, {"pass": "bold green", "fail": "bold red"}.get(verdict.outcome, "bold yellow"))


def print_grid(console: Console, grid: Grid) -> None:
    """Print it whole, or else in two halves, since a cut figure is worse than a second look."""
    if _fits(console, grid, tight=True) or len(grid.titles) <= 3:
        console.print(_table(grid, tight=not _fits(console, grid)))
        for line in grid.legend:
            console.print(plain(line, "dim"))
        return
    middle = (len(grid.titles) + 1) // 2
    for part in (slice(1, middle), slice(middle, None)):
        if part.start > 1:
            console.print()
        rows, footnotes = [row[:1] + row[part] for row in grid.rows], grid.footnotes if part.start > 1 else []
        print_grid(console, Grid(grid.titles[:1] + grid.titles[part], rows, footnotes))


def _short_names(section: ComparisonResult) -> dict[str, str]:
    """A long command is printed once, and then goes by its number and its end."""
    labels = enumerate((entry.label for entry in section.entries), 1)
    return {label: f"[{number}] …{label[-20:]}" for number, label in labels if len(label) > NAME_WIDTH}


def _print_results(console: Console, section: ComparisonResult, rank_by: RankBy, short: dict[str, str]) -> None:
    def grid(columns: list[Column], verdicts: bool = True) -> Grid:
        return tables.results(section, rank_by, columns, verdicts).renamed(short)

    columns = tables.result_columns(section)
    ranked_on = {OF_SECONDS.get(metric, metric) for row in section.rows if (metric := row.primary_metric)}
    needed = set() if "step_s" in ranked_on else {"wall_s", *ranked_on}
    droppable = [column for column in columns if column.optional and column.metric not in needed]
    droppable.sort(key=lambda column: column.metric == "cpu_s")
    while droppable and not _fits(console, grid(columns)):
        columns.remove(droppable.pop())
    whole = grid(columns)
    if not _fits(console, whole):
        rows = [
            [
                replace(cell, text=cell.text.replace("reference", "ref.")) if cell.kind == "reference" else cell
                for cell in row
            ]
            for row in whole.rows
        ]
        whole = Grid([NARROW_TITLES.get(title, title) for title in whole.titles], rows, whole.footnotes)
    if _fits(console, whole, tight=True):
        print_grid(console, whole)
    else:
        print_grid(console, grid([]))
        console.print()
        print_grid(console, grid(columns, verdicts=False))


def _print_words(console: Console, section: ComparisonResult, rank_by: RankBy, short: dict[str, str]) -> None:
    def shortened(text: str) -> str:
        names = "|".join(map(re.escape, sorted(short, key=len, reverse=True)))
        return re.sub(names, lambda match: short[match[0]], text) if short else text

    console.print()
    if answer := sentences.answer(section, rank_by):
        console.print(plain(shortened(answer), "bold"))
    for line in filter(None, (*sentences.evidence(section), sentences.method(section, rank_by))):
        console.print(plain(shortened(line), "dim"))
    for entry in (entry for entry in section.entries if entry.row.profile):
        say(console, f"Profile of {shortened(entry.label)}: {entry.row.profile}", "dim")
    logs = iter([row.log for row in section.rows if row.status == "failed" and row.log])
    for kind, text in sentences.problems(section):
        console.print(plain(shortened(text), STYLES.get(kind, "")), soft_wrap=not console.is_terminal)
        if kind == "failed":
            say(console, f"  log: {next(logs)}", STYLES[kind])


def _table(grid: Grid, tight: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold")
    table.padding = (0, 0 if tight else 1)
    table.add_column(plain(grid.titles[0]), max_width=NAME_WIDTH, overflow="fold")
    for index, title in list(enumerate(grid.titles))[1:]:
        is_figure = index in grid.numeric and not any("×" in row[index].text for row in grid.rows)
        table.add_column(plain(title), justify="right" if is_figure else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(*(plain(cell.text, STYLES.get(cell.kind, "")) for cell in row))
    return table


def _fits(console: Console, grid: Grid, tight: bool = False) -> bool:
    return console.measure(_table(grid, tight), options=console.options.update_width(10_000)).maximum <= console.width
