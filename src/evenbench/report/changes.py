"""What `compare` and `reproduce` found, on a terminal."""

from __future__ import annotations

import json
from collections import Counter

from rich.console import Console

from evenbench.records.changes import Change, Regressions, Repeat
from evenbench.records.gates import Gate
from evenbench.records.metrics import METRICS, spec_of
from evenbench.records.results import Speedup
from evenbench.report import sentences
from evenbench.report.cells import Cell, Grid, figure
from evenbench.report.terminal import print_grid
from evenbench.report.text import paragraph, plain, say
from evenbench.util.units import count_of
from evenbench.util.words import join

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
        paragraph(console, warning, "yellow")
    regressed = [f"{gate.contender} ({_title(gate)})" for gate in found.gates if gate.outcome == "regressed"]
    undecided = [f"{gate.contender} ({_title(gate)})" for gate in found.gates if gate.next_step]
    if found.passed:
        console.print(plain(f"\nThe data shows no regression in {_covered(found)}.", "bold green"))
    elif found.exit_status == 1:
        console.print(plain(f"\nRegression: {', '.join(regressed)}.", "bold red"))
    else:
        subjects = f": {', '.join(undecided)}" if undecided else ""
        console.print(plain(f"\nUndecided{subjects}.", "bold yellow"))
        for next_step in found.next_steps:
            paragraph(console, next_step)


def _covered(found: Regressions) -> str:
    """Name what was gated, so that a pass claims no more than that."""
    gated = [gate for gate in found.gates if gate.outcome != "not comparable"]
    rows = count_of(len({(gate.comparison, gate.contender) for gate in gated}), "row")
    return f"{join(list(dict.fromkeys(spec_of(gate.metric).phrase for gate in gated)))}, over {rows}"


def print_repeats(console: Console, repeats: list[Repeat], changes: list[Change]) -> None:
    def cell(word: str, speedup: Speedup | None) -> Cell:
        return Cell(f"{word} {sentences.format_speedup(speedup)}" if speedup and word != "baseline" else word)

    judged = [repeat for repeat in repeats if not repeat.old == repeat.new == "baseline"]
    for title in dict.fromkeys(repeat.comparison for repeat in judged):
        rows = [
            [
                Cell(repeat.contender),
                cell(repeat.old, repeat.old_speedup),
                cell(repeat.new, repeat.new_speedup),
                Cell(repeat.outcome, kind=repeat.outcome),
            ]
            for repeat in judged
            if repeat.comparison == title
        ]
        console.print()
        print_grid(console, Grid([title, "then", "now", "verdict"], rows))
    print_changes(console, changes)
    outcomes = Counter(repeat.outcome for repeat in judged)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    say(console, f"\nVerdicts: {counts or 'none, with one contender'}.", "bold")


def print_changes(console: Console, changes: list[Change]) -> None:
    say(console, "\nWhat else changed:" if changes else "\nNothing else changed.", "bold" if changes else "dim")
    for change in changes[:MOST_CHANGES]:
        console.print(plain(f"  {change.kind} {change.name}: {_value(change.old)} → {_value(change.new)}"))
    if len(changes) > MOST_CHANGES:
        say(console, f"  and {len(changes) - MOST_CHANGES} more, which --json lists", "dim")


def _title(gate: Gate) -> str:
    return spec_of(gate.metric).title


def _row(gate: Gate) -> list[Cell]:
    spec = spec_of(gate.metric)
    # Time and memory change by a factor, and quality by a difference.
    is_relative = gate.metric in METRICS and (spec.unit in ("s", "B") or spec.is_rate)
    show_change = "{:+.0%}".format if is_relative else "{:+.3f}".format
    change = "" if gate.change is None else show_change(gate.change)
    if gate.low is not None and gate.high is not None:
        change += f" ({show_change(gate.low)} to {show_change(gate.high)})"
    figures = [figure(gate.old, spec.show), figure(gate.new, spec.show)]
    return [Cell(gate.contender), Cell(spec.title), *figures, Cell(change), Cell(gate.outcome, kind=gate.outcome)]


def _value(value: object) -> str:
    if value is None:
        return "none"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:200]
