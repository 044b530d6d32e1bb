"""What `compare` and `reproduce` found, on a terminal."""

from __future__ import annotations

import json
from collections import Counter

from rich.console import Console

from evenbench.records.changes import Change, Gate, Regressions, Repeat
from evenbench.records.results import Speedup
from evenbench.report import sentences, servers, tables
from evenbench.report.cells import NOTHING, Cell, Column, Grid
from evenbench.report.terminal import print_grid
from evenbench.report.text import plain, say
from evenbench.util.units import count_of, format_seconds

COLUMNS = {column.metric: column for column in (*servers.COLUMNS, *tables.COLUMNS)}
COLUMNS["latency_p50_s"] = Column("latency_p50_s", "median latency", format_seconds)
MOST_CHANGES = 40


def print_regressions(console: Console, found: Regressions) -> None:
    for title in dict.fromkeys(gate.comparison for gate in found.gates):
        gates = [gate for gate in found.gates if gate.comparison == title]
        say(console, f"\n{title}", "bold")
        print_grid(console, Grid(["contender", "metric", "old", "new", "change", "outcome"], list(map(_row, gates))))
        for gate in gates:
            if gate.note:
                console.print(plain(f"{gate.contender}, {_title(gate)}: {gate.note.rstrip('.')}.", "dim"))
    print_changes(console, found.changes)
    for warning in found.warnings:
        say(console, warning, "yellow")
    regressed = [f"{gate.contender} ({_title(gate)})" for gate in found.gates if gate.outcome == "regressed"]
    unknown = sum(gate.outcome == "unknown" for gate in found.gates)
    if regressed:
        console.print(plain(f"\nRegression: {', '.join(regressed)}.", "bold red"))
    else:
        doubt = f" Noise leaves {count_of(unknown, 'change')} undecided." if unknown else ""
        console.print(plain(f"\nThe data shows no regression.{doubt}", "bold yellow" if unknown else "bold green"))


def print_repeats(console: Console, repeats: list[Repeat], changes: list[Change]) -> None:
    def cell(word: str, speedup: Speedup | None) -> Cell:
        return Cell(f"{word} {sentences.format_speedup(speedup)}" if speedup and word != "baseline" else word)

    judged = [one for one in repeats if not one.old == one.new == "baseline"]
    for title in dict.fromkeys(one.comparison for one in judged):
        rows = [
            [Cell(r.contender), cell(r.old, r.old_speedup), cell(r.new, r.new_speedup), Cell(r.outcome, kind=r.outcome)]
            for r in judged
            if r.comparison == title
        ]
        console.print()
        print_grid(console, Grid([title, "then", "now", "verdict"], rows))
    print_changes(console, changes)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(one.outcome for one in judged).items())
    say(console, f"\nVerdicts: {counts or 'none, with one contender'}.", "bold")


def print_changes(console: Console, changes: list[Change]) -> None:
    say(console, "\nWhat else changed:" if changes else "\nNothing else changed.", "bold" if changes else "dim")
    for change in changes[:MOST_CHANGES]:
        console.print(plain(f"  {change.kind} {change.name}: {_value(change.old)} → {_value(change.new)}"))
    if changes[MOST_CHANGES:]:
        say(console, f"  and {len(changes) - MOST_CHANGES} more, which --json lists", "dim")


def _title(gate: Gate) -> str:
    return COLUMNS[gate.metric].title if gate.metric in COLUMNS else gate.metric


def _row(gate: Gate) -> list[Cell]:
    show = COLUMNS[gate.metric].show if gate.metric in COLUMNS else "{:.4g}".format
    figures = [NOTHING if value is None else Cell(show(value), value) for value in (gate.old, gate.new)]
    form = "{:+.0%}" if gate.metric.endswith(("_s", "_bytes")) else "{:+.3f}"
    change = "" if gate.change is None else form.format(gate.change)
    if gate.low is not None and gate.high is not None:
        change += f" ({form.format(gate.low)} to {form.format(gate.high)})"
    return [Cell(gate.contender), Cell(_title(gate)), *figures, Cell(change), Cell(gate.outcome, kind=gate.outcome)]


def _value(value: object) -> str:
    return (
        "none" if value is None else (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:200]
    )
