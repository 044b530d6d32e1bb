"""What a search found, in words."""

from __future__ import annotations

from evenbench.records.bisections import Bisection, Probe
from evenbench.report import why
from evenbench.report.diff import finding
from evenbench.util.words import first_few

MOST_CANDIDATES = 10


def probe_line(number: int, probe: Probe) -> str:
    versions = f"{_short(probe.head)} against {_short(probe.base)}"
    return f"Probe {number}, {versions}: {probe.outcome}. It {finding(probe.deciding)}."


def conclusion(found: Bisection) -> list[str]:
    """Return its lines, the headline first."""
    overall = f"Against {_short(found.good)}, {_short(found.bad)} {finding(found.total)}."
    if found.outcome == "none":
        return [f"Nothing to find: {_short(found.bad)} passes against {_short(found.good)}.", overall]
    if found.outcome == "spread":
        return ["The slowdown is spread over several versions: there is no step where it is half reached.", overall]
    if not found.candidates and not found.first_bad:
        return ["Undecided: the bad version is not shown to be worse. Give a larger --budget.", overall]
    lines = [f"The first bad version is {found.first_bad} {found.title}".strip()]
    if not found.first_bad:
        cause = "some of which don't run" if found.step else "but the step was not confirmed. Give a larger --budget"
        lines = [f"The first bad version seems to be among {_listed(found.candidates)}, {cause}."]
    if found.step:
        lines.append(f"Against the good version before it, it {finding(found.step)}.")
    if found.why:
        lines.append(why.sentence("it", found.why))
    lines.append(overall)
    if found.spread:
        lines.append("The slowdown is spread over several versions: later ones add to it. Search on from this one.")
    if found.skipped:
        lines.append(f"Skipped, as they don't run: {_listed(found.skipped)}.")
    return lines


def _short(version: str) -> str:
    return version[:10] if len(version) >= 40 else version


def _listed(versions: list[str]) -> str:
    return first_few(list(map(_short, versions)), MOST_CANDIDATES)
