"""What a diff found, for every format."""

from __future__ import annotations

from dataclasses import dataclass

from evenbench.analysis.gates.diff import ALL_TURNS, OUTSIDE_STEPS
from evenbench.analysis.runs import Analysis
from evenbench.records.gates import DiffOutcome, Gate
from evenbench.records.metrics import spec_of
from evenbench.report.cells import Cell, Grid, figure
from evenbench.report.sentences import naming_run
from evenbench.util.words import join

WORDS = {"unchanged": "within", "regressed": "over", "improved": "better", "unknown": "undecided"}


@dataclass(frozen=True)
class DiffReport:
    outcome: str
    headline: str
    versions: str
    table: Grid | None
    notes: list[str]


def report_of(analysis: Analysis) -> DiffReport | None:
    found = analysis.diff
    if not found:
        return None
    has_several = len({(gate.comparison, gate.contender) for gate in found.gates}) > 1
    measured = [gate for gate in found.gates if gate.metric not in ("status", "check")]
    rows = [[*([Cell(_subject(gate))] if has_several else []), *_row(gate)] for gate in measured]
    titles = [*(["of"] if has_several else []), "gate", "base", "head", "change", "threshold", "outcome"]
    steps = [gate.next_step for gate in found.gates if gate.next_step and found.outcome != "fail"]
    if ALL_TURNS in steps:  # More time alone would not help.
        steps = [ALL_TURNS]
    notes = [naming_run(step, analysis.runs[0]) for step in dict.fromkeys(steps)]
    if analysis.runs[0].whole and found.outcome == "undecided":
        notes = ["Run it again with a larger --budget."]
    if any(gate.metric == "check" and gate.outcome == "regressed" for gate in found.gates):
        notes.append("If that is meant, give --accept-changes, and it is judged on time and memory.")
    return DiffReport(
        outcome=found.outcome,
        headline=_headline(analysis, found, has_several),
        versions=f"base is {found.base}, and head is {found.head}.{_proof(analysis)}",
        table=Grid(titles, rows) if rows else None,
        notes=notes,
    )


def finding(gate: Gate) -> str:
    """Complete a sentence about head."""
    if gate.note:
        return gate.note.removeprefix("it ").rstrip(".")
    if gate.change is None:
        return "could not be timed"
    change = f"{abs(gate.change):.1%}"
    interval = "" if gate.low is None or gate.high is None else f" ({_percent(gate.low)} to {_percent(gate.high)})"
    if gate.metric == OUTSIDE_STEPS:
        return f"spends {change} of the job's time more outside its steps{interval}"
    if spec_of(gate.metric).unit == "B":
        return f"needs {change} more {spec_of(gate.metric).title.removeprefix('peak ')}{interval}"
    return f"is {change} {'slower' if gate.change > 0 else 'faster'}{interval}"


def _headline(analysis: Analysis, found: DiffOutcome, has_several: bool) -> str:
    def findings(outcome: str) -> str:
        gates = [gate for gate in found.gates if gate.outcome == outcome]
        return "; ".join(f"{_subject(gate) if has_several else 'head'} {finding(gate)}" for gate in gates[:5])

    if found.outcome == "fail":
        sentence = f"Fail: {findings('regressed')}"
        return sentence if sentence.endswith("?") else f"{sentence}."
    if found.outcome == "undecided":
        return f"Undecided: {findings('unknown')}. The evidence shows neither a pass nor a failure."
    if found.outcome == "unusable":
        notes = [gate.note.rstrip(".") for gate in found.gates if gate.outcome == "not comparable" and gate.note]
        return f"No verdict: {'; '.join(notes[:3]) or 'not all of it ran'}."
    threshold = f"{100 * (found.gates[0].threshold or 0):.3g}%"
    better = f"; {findings('improved')}" if findings("improved") else ""
    heads = [result for ranking in analysis.rankings for result in ranking.results if result.verdict != "baseline"]
    causes = {result.check.cause for result in heads if result.status == "ok" and result.check.status != "same"}
    if not causes:
        return f"Pass: head does the same work, and is no more than {threshold} slower{better}."
    why = "Its changes were accepted" if causes == {"declared"} else "Its work could not be checked"
    return f"Pass: head is no more than {threshold} slower{better}. {why}, so it was judged on time and memory."


def _proof(analysis: Analysis) -> str:
    rows = [row for row in analysis.rows if row.contender and row.contender.source and row.full]
    unseen = list(dict.fromkeys(row.label for row in rows if not row.full[0].own_modules))
    if not rows:
        return ""
    if unseen:
        return f" No Python module of the project was seen in {join(unseen)}, only that each ran in its own checkout."
    return " Each imported its own code."


def _subject(gate: Gate) -> str:
    return f"{gate.comparison}: {gate.contender}"


def _row(gate: Gate) -> list[Cell]:
    spec = spec_of(gate.metric)
    change = "" if gate.change is None else _percent(gate.change)
    if gate.low is not None and gate.high is not None:
        change += f" ({_percent(gate.low)} to {_percent(gate.high)})"
    is_small = gate.outcome == "unchanged" and (gate.change or 0) > (gate.threshold or 0)
    return [
        Cell(spec.title),
        figure(gate.old, spec.show),
        figure(gate.new, spec.show),
        Cell(change),
        Cell(f"{100 * (gate.threshold or 0):.3g}%"),
        Cell("too small" if is_small else WORDS[gate.outcome], kind=gate.outcome),
    ]


def _percent(share: float) -> str:
    return f"{share:+.1%}".replace("-", "−")
