"""Results as one table per comparison."""

from __future__ import annotations

import re
import statistics
from collections import Counter
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table

from evenbench.analysis.rows import Ranking
from evenbench.records.results import RankBy
from evenbench.report import acceptance, diff, provenance, sentences, suite, tables, tuning, why
from evenbench.report.cells import Cell, Column, Grid
from evenbench.report.text import paragraph, plain, say
from evenbench.report.view import Report, View
from evenbench.util.units import count_of

STYLES = dict.fromkeys(("same", "held", "improved"), "green") | {"faster": "bold green", "tie": "cyan"}
STYLES |= dict.fromkeys(("baseline", "reference", "absent"), "dim") | {"slower": "magenta"}
STYLES |= dict.fromkeys(("different", "failed", "regressed", "changed"), "red")
STYLES |= dict.fromkeys(("unchecked", "unknown", "warning", "undecided", "not comparable"), "yellow")
OUTCOME_STYLES = {"pass": "bold green", "fail": "bold red"}
NAME_WIDTH = 32
#: More get no line each. The acceptance names those that stand out, and the pages have them all.
MOST_NODES = 16
NARROW_TITLES = {"same work": "check", "peak memory": "memory"}


def print_report(console: Console, report: Report, with_ease: bool = False) -> None:
    analysis = report.analysis
    tune = tuning.report_of(report)
    for view in report.views:
        console.print()
        where = _where(view.ranking, name_sites=len(analysis.sites) > 1)
        console.print(plain(view.ranking.summary.title, "bold") + plain(where, "not bold dim"))
        if tune:
            _print_tune(console, tune)
        elif view.ranking.has_nodes and len(view.ranking.rows) > MOST_NODES:
            _print_fleet(console, view)
        else:
            _print_ranking(console, view, analysis.rank_by, with_ease)
    if overall := suite.table(analysis):
        console.print()
        print_grid(console, overall)
    if prices := provenance.price_lines(analysis):
        paragraph(console, "\n".join([*prices, provenance.INSTANCE_CAVEAT]), "dim")
    for warning in sentences.overall_warnings(analysis):
        paragraph(console, warning, "yellow")
    if verdict := acceptance.report_of(analysis):
        for _, grid in verdict.tables:
            console.print()
            print_grid(console, grid)
        console.print()
        for line in verdict.notes:
            paragraph(console, line, "dim")
        for line in verdict.findings:
            paragraph(console, line, "yellow")
        paragraph(console, verdict.headline, OUTCOME_STYLES.get(verdict.outcome, "bold yellow"))
    if change := diff.report_of(analysis):
        console.print()
        paragraph(console, change.versions, "dim")
        if change.table:
            print_grid(console, change.table)
        console.print()
        paragraph(console, change.headline, OUTCOME_STYLES.get(change.outcome, "bold yellow"))
        for note in change.notes:
            paragraph(console, note)


def print_grid(console: Console, grid: Grid) -> None:
    """Print it whole, or else in two halves, since a cut figure is worse than a second look."""
    if _fits(console, grid, tight=True) or len(grid.titles) <= 3:
        console.print(_table(grid, tight=not _fits(console, grid)))
        for line in grid.legend:
            paragraph(console, line, "dim")
        return
    middle = (len(grid.titles) + 1) // 2
    print_grid(console, Grid(grid.titles[:middle], [row[:middle] for row in grid.rows]))
    console.print()
    second_half = [row[:1] + row[middle:] for row in grid.rows]
    print_grid(console, Grid(grid.titles[:1] + grid.titles[middle:], second_half, grid.footnotes))


def _print_tune(console: Console, tune: tuning.TuneReport) -> None:
    paragraph(console, tune.headline, "bold green" if tune.is_improvement else "bold yellow")
    if tune.lines:
        console.print()
        for line in tune.lines:  # Never wrapped, since they are copied.
            console.print(plain(line and f"    {line}"), soft_wrap=True)
    if tune.table:
        console.print()
        print_grid(console, tune.table)
    console.print()
    for kind, text in tune.notes:
        paragraph(console, text, STYLES.get(kind, ""))


def _print_fleet(console: Console, view: View) -> None:
    ranking = view.ranking
    lines = []
    for column in tables.result_columns(view):
        if values := sorted(filter(None, (row.value(column.spec.name) for row in ranking.ranked))):
            shown = (values[0], statistics.median(values), values[-1])
            lines.append([Cell(column.spec.title), *(Cell(column.show(value), value) for value in shown)])
    if lines:
        print_grid(console, Grid([count_of(len(ranking.ranked), "row"), "lowest", "median", "highest"], lines))
    else:
        say(console, "No node has a figure.", "dim")
    for row in [row for row in ranking.rows if row.result.log][:MOST_NODES]:
        say(console, f"{row.label} failed. Its log: {row.result.log}", STYLES["failed"])


def _where(ranking: Ranking, name_sites: bool) -> str:
    machines = {row.site.name: provenance.hardware(row.site) for row in ranking.rows if row.site}
    if ranking.has_nodes:
        places = [f"{count_of(count, 'node')} with {kind}" for kind, count in Counter(machines.values()).items()]
    else:
        places = [f"{name}: {machine}" if name_sites else machine for name, machine in machines.items()]
    word = "from" if all(row.contender and row.contender.is_endpoint for row in ranking.rows) else "on"
    return f"  {word} {'; '.join(places)}" if places else ""


def _print_ranking(console: Console, view: View, rank_by: RankBy, with_ease: bool) -> None:
    ranking = view.ranking
    short = _short_names(ranking)
    for name, alias in short.items():
        say(console, f"{alias.partition(' ')[0]} {name}", "dim")
    if ranking.ranked or view.shows_verdicts():  # Or the table would hold a name and nothing else.
        _print_results(console, view, rank_by, short)
    details = [grid for _, grid in tables.details(view)]
    ease = tables.ease(view) if with_ease else None
    for grid in (tables.matrix(ranking), *details, view.work_table(), tables.costs(ranking), ease):
        if grid:
            console.print()
            print_grid(console, grid.renamed(short))
    _print_words(console, view, rank_by, short)


def _short_names(ranking: Ranking) -> dict[str, str]:
    """Name each long command by its number and its end, so that it is printed whole only once."""
    labels = enumerate((row.label for row in ranking.rows), 1)
    return {label: f"[{number}] …{label[-20:]}" for number, label in labels if len(label) > NAME_WIDTH}


def _print_results(console: Console, view: View, rank_by: RankBy, short: dict[str, str]) -> None:
    """Make the table fit: drop optional columns, then shorten words, and last print the figures apart."""

    def grid(columns: list[Column], is_continued: bool = False) -> Grid:
        return tables.results(view, rank_by, columns, is_continued).renamed(short)

    columns = tables.result_columns(view)
    droppable = _droppable(view.ranking, columns)
    while droppable and not _fits(console, grid(columns)):
        columns.remove(droppable.pop())
    whole = grid(columns)
    if not _fits(console, whole):
        rows = [[_narrow(cell) for cell in row] for row in whole.rows]
        whole = Grid([NARROW_TITLES.get(title, title) for title in whole.titles], rows, whole.footnotes)
    if _fits(console, whole, tight=True):
        print_grid(console, whole)
    else:
        print_grid(console, grid([]))
        console.print()
        print_grid(console, grid(columns, is_continued=True))


def _droppable(ranking: Ranking, columns: list[Column]) -> list[Column]:
    """Return the optional columns that the verdicts don't rest on, the one to drop first at the end."""
    primary = [ranking.metric(result.primary_metric) for result in ranking.results if result.primary_metric]
    ranked_on = {spec.priced_from or spec.name for spec in primary}
    needed = set() if "step_s" in ranked_on else {"wall_s", *ranked_on}
    droppable = [column for column in columns if column.optional and column.spec.name not in needed]
    return sorted(droppable, key=lambda column: column.spec.name == "cpu_s")


def _narrow(cell: Cell) -> Cell:
    return replace(cell, text=cell.text.replace("reference", "ref.")) if cell.kind == "reference" else cell


def _print_words(console: Console, view: View, rank_by: RankBy, short: dict[str, str]) -> None:
    def shortened(text: str) -> str:
        names = "|".join(map(re.escape, sorted(short, key=len, reverse=True)))
        return re.sub(names, lambda match: short[match[0]], text) if short else text

    ranking = view.ranking
    console.print()
    if answer := sentences.answer(view, rank_by):
        if run := ranking.rows[0].run:
            answer = sentences.naming_run(answer, run)
        paragraph(console, shortened(answer), "bold")
    for line in why.sentences(ranking):
        paragraph(console, shortened(line))
    for line in filter(None, (*sentences.evidence(view), sentences.method(view, rank_by))):
        paragraph(console, shortened(line), "dim")
    for row in ranking.rows:
        if row.result.profile:
            say(console, f"Profile of {shortened(row.label)}: {row.result.profile}", "dim")
    logs = iter([result.log for result in ranking.results if result.status == "failed" and result.log])
    for kind, text in sentences.problems(ranking):
        paragraph(console, shortened(text), STYLES.get(kind, ""))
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
