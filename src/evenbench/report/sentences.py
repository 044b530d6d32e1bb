"""Puts a comparison's outcome into words, claiming no more than its verdicts do."""

from __future__ import annotations

from evenbench.records.results import Result, Speedup, Summary
from evenbench.units import count_of


def format_speedup(ratio: Speedup) -> str:
    interval = "" if ratio.low is None or ratio.high is None else f" ({_ratio(ratio.low)}–{_ratio(ratio.high)})"
    return f"{_ratio(ratio.value)}×{interval}"


def answer(summary: Summary, rows: list[Result]) -> str | None:
    if summary.lead is None:
        return None
    leader, runner_up, lead = summary.leader, summary.runner_up, format_speedup(summary.lead)
    if summary.lead_verdict == "faster":
        text = f"{leader} is the fastest: {lead} the speed of {runner_up}, the runner-up."
    elif summary.lead_verdict == "tie":
        text = f"{leader} and {runner_up} tie for the fastest, within ±{100 * summary.margin:g}%."
    else:
        rounds = count_of(max(row.rounds for row in rows), "round")
        text = f"{rounds} can't tell {leader} from {runner_up}: {lead}. More --budget or --rounds may."
    if any(row.check.status == "unchecked" and row.verdict for row in rows):
        text += " Not all were shown to do the same work."
    return text


def method(summary: Summary, rows: list[Result]) -> str | None:
    first = next((row for row in rows if row.status == "ok" and row.rounds), None)
    if first is None:
        return None
    how = "in turns" if first.mode == "turns" else "one trial after another"
    why = f" ({summary.mode_reason})" if first.mode != "turns" and summary.mode_reason else ""
    text = f"{count_of(first.rounds, 'round')}, {how}{why}."
    if summary.lead and summary.lead.confidence:
        metric = "step time" if first.primary_metric == "step_s" else "wall time"
        text += f" Speed-ups are on {metric}, with {100 * summary.lead.confidence:.4g}% intervals."
    return text


def evidence(rows: list[Result]) -> list[str]:
    """Say what each `same` covered, once for all the contenders that share it."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for row in rows:
        if row.check.status == "same" and row.check.covered and row.check.by:
            groups.setdefault((row.check.by, row.check.covered), []).append(row)
    lines = []
    for (by, covered), group in groups.items():
        names = ", ".join(row.contender for row in group)
        worst, limit = max(row.check.error or 0 for row in group), group[0].check.tolerance or 0
        figures = f"worst error {worst:.1e}, limit {limit:.0e}" if by == "updates" else f"margin {limit:g}"
        lines.append(f"Same work by {by} ({names}): {covered}; {figures}.")
    return lines


def problems(rows: list[Result]) -> list[tuple[str, str]]:
    """Return a kind and a text for everything that a row needs said."""
    notes = []
    unchecked: dict[str, list[str]] = {}
    for row in rows:
        name, check = row.contender, row.check
        if row.status == "failed":
            notes.append(("failed", f"{name} failed: it {row.reason}\n  log: {row.log}"))
        elif row.status == "skipped":
            notes.append(("skipped", f"{name} was skipped: {row.reason}."))
        elif check.status == "different" and row.baseline:
            head = f"{name} is not ranked: it does different work from {row.baseline.contender}."
            notes.append(("different", f"{head}\n  {check.hint}"))
        elif check.status == "unchecked" and check.hint and row.verdict != "baseline":
            unchecked.setdefault(check.hint, []).append(name)
        notes += [("warning", f"{name}: {warning}") for warning in row.warnings]
    return notes + [("unchecked", f"Unchecked, {', '.join(names)}: {hint}") for hint, names in unchecked.items()]


def _ratio(value: float) -> str:
    return f"{value:.2f}" if 0.095 <= value < 100 else f"{value:.0f}" if 100 <= value < 1e5 else f"{value:.2g}"
