"""A run's results as one table per comparison."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from evenbench.records.results import Metric, Result, Results, Summary
from evenbench.report import sentences
from evenbench.report.text import plain, say
from evenbench.units import count_of, format_bytes, format_seconds

STYLES = {"same": "green", "faster": "bold green", "tie": "cyan", "slower": "magenta", "baseline": "dim"}
STYLES |= dict.fromkeys(("different", "failed"), "red") | dict.fromkeys(("unchecked", "unknown", "warning"), "yellow")
MARKS = {"reported": "*", "projected": "†"}
LEGEND = {"*": "* as the script reports it", "†": "† projected, not measured"}
NAME_WIDTH = 32


@dataclass(frozen=True)
class Column:
    metric: str
    title: str
    show: Callable[[float], str]
    #: Left out when the terminal is too narrow, the last first.
    optional: bool = False


COLUMNS = (
    Column("step_s", "step", format_seconds),
    Column("startup_s", "start-up", format_seconds),
    Column("compile_s", "compile", format_seconds, optional=True),
    Column("wall_s", "wall", format_seconds, optional=True),
    Column("cpu_s", "CPU", format_seconds, optional=True),
    Column("peak_memory_bytes", "peak memory", format_bytes),
    Column("peak_gpu_memory_bytes", "GPU memory", format_bytes),
    Column("energy_j", "energy", lambda joules: f"{joules:,.0f} J", optional=True),
    Column("accuracy", "accuracy", lambda share: f"{share:.2%}" if 0 <= share <= 1 else f"{share:.4g}"),
    Column("time_to_quality_s", "to target", format_seconds, optional=True),
)


def print_results(console: Console, results: Results, machine: dict[str, Any]) -> None:
    for summary in results.comparisons:
        rows = [row for row in results.results if row.comparison == summary.id]
        console.print()
        console.print(plain(summary.title, "bold") + plain(f"  on {_hardware(machine, rows)}", "not bold dim"))
        _print_comparison(console, summary, rows)
    if not results.complete:
        say(console, "This run is not finished. `evenbench resume` goes on with it.", "yellow")
    for warning in results.warnings:
        say(console, warning, "yellow")


def _print_comparison(console: Console, summary: Summary, rows: list[Result]) -> None:
    columns = [column for column in COLUMNS if any(column.metric in row.metrics for row in rows)]
    primary = {row.primary_metric for row in rows}
    droppable = [column for column in columns if column.optional and column.metric not in primary]
    droppable.sort(key=lambda column: column.metric == "cpu_s")
    while droppable and not _fits(console, _table(rows, columns)):
        columns.remove(droppable.pop())
    table = _table(rows, columns)
    if _fits(console, table):
        console.print(table)
    else:  # Two tables, since a cut figure is worse than a second look.
        console.print(_table(rows, []), _table(rows, columns, verdicts=False), sep="\n")

    marks = {MARKS.get(row.metrics[c.metric].source) for row in rows for c in columns if c.metric in row.metrics}
    if legend := "   ".join(text for mark, text in LEGEND.items() if mark in marks):
        console.print(plain(legend, "dim"))
    console.print()
    if answer := sentences.answer(summary, rows):
        console.print(plain(answer, "bold"))
    for line in filter(None, (*sentences.evidence(rows), sentences.method(summary, rows))):
        console.print(plain(line, "dim"))
    for kind, text in sentences.problems(rows) + [("warning", text) for text in summary.warnings]:
        console.print(plain(text, STYLES.get(kind, "")), soft_wrap=kind == "failed" or not console.is_terminal)


def _table(rows: list[Result], columns: list[Column], verdicts: bool = True) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold")
    table.add_column("contender", max_width=NAME_WIDTH, overflow="fold")
    for title in ("same work", "verdict", "speed-up") if verdicts else ():
        table.add_column(title, no_wrap=True)
    for column in columns:
        table.add_column(column.title, justify="right", no_wrap=True)
    for row in rows:
        figures = (_figure(row.metrics.get(column.metric), column) for column in columns)
        table.add_row(plain(row.contender), *(_verdict_cells(row) if verdicts else ()), *figures)
    return table


def _verdict_cells(row: Result) -> list[Text]:
    if row.status != "ok":
        return [plain("–", "dim"), plain(row.status, STYLES.get(row.status, "")), plain("")]
    check = "reference" if row.check.cause == "reference" else row.check.status
    by = " quality" if row.check.by == "quality" and check != "reference" else ""
    ratio = sentences.format_speedup(row.speedup) if row.speedup and row.verdict != "baseline" else ""
    verdict = row.verdict or "not ranked"
    return [plain(check + by, STYLES.get(check, "dim")), plain(verdict, STYLES.get(verdict, "red")), plain(ratio)]


def _figure(metric: Metric | None, column: Column) -> Text:
    return plain("–", "dim") if metric is None else plain(column.show(metric.value) + MARKS.get(metric.source, ""))


def _fits(console: Console, table: Table) -> bool:
    return console.measure(table, options=console.options.update_width(10_000)).maximum <= console.width


def _hardware(machine: dict[str, Any], rows: list[Result]) -> str:
    parts = [f"{machine.get('cpu')}, {count_of(machine.get('cores', 0), 'core')}"]
    devices = {str(row.facts.get("device")) for row in rows}
    if "cuda" in devices:
        parts += [str(gpu["name"]) for gpu in machine.get("gpus", [])[:1]]
    return ", ".join(parts + (["Apple GPU"] if "mps" in devices else []))
