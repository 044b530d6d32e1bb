"""Pair the rows of an old run and a new one, and put each pair through the gates."""

from __future__ import annotations

from collections.abc import Iterator

from evenbench.analysis.gates.changes import what_changed
from evenbench.analysis.gates.row_gates import RowPair, Thresholds, gates_of
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.errors import InputError
from evenbench.records.changes import Change, Regressions
from evenbench.records.gates import Gate
from evenbench.util.files import shell_path

FALSE_ALARMS = 0.05
#: The primary time, the whole job's, memory and one quality.
GATES_PER_ROW = 4


def level_for(gates: int) -> float:
    """Return the level of a two-sided interval at which all gates together raise a false alarm in 5% of tries."""
    return 1 - 2 * FALSE_ALARMS / max(1, gates)


def gate_pairs(pairs: list[RowPair], limits: Thresholds) -> list[Gate]:
    level = level_for(sum(GATES_PER_ROW + max(0, len(pair.qualities) - 1) for pair in pairs))
    return [gate for pair in pairs for gate in gates_of(pair, level, limits)]


def exit_status_of(gates: list[Gate]) -> int:
    if any(gate.outcome == "regressed" for gate in gates):
        return 1
    return 2 if any(gate.next_step for gate in gates) else 0


def find_regressions(old: Analysis, new: Analysis, limits: Thresholds) -> Regressions:
    pairs = [pair for before, after in _paired_rankings(old, new) for pair in _paired_rows(before, after)]
    gates = gate_pairs(pairs, limits)
    repairs = [*_repairs(old), *_repairs(new)]
    if not repairs and all(gate.outcome == "not comparable" for gate in gates):
        why = gates[0].note if gates else "they share no workload and contender"
        raise InputError(f"nothing in these runs can be compared: {why}. Run the same study twice.")
    regressed = any(gate.outcome == "regressed" for gate in gates)
    # What the gates lack may be only what the run lacks.
    next_steps = list(dict.fromkeys(repairs or [gate.next_step for gate in gates if gate.next_step]))
    exit_status = 2 if repairs else exit_status_of(gates)
    return Regressions(
        old=str(old.runs[0].known_as),
        new=str(new.runs[0].known_as),
        regressed=regressed,
        passed=exit_status == 0,
        next_steps=next_steps,
        exit_status=exit_status,
        gates=gates,
        changes=_other_changes(old, new, pairs),
        warnings=old.warnings + new.warnings,
    )


def _repairs(analysis: Analysis) -> Iterator[str]:
    """Say what to run if a run is unfinished or damaged, and so no evidence either way."""
    path = shell_path(analysis.runs[0].known_as)
    if any(run.trouble or not run.complete for run in analysis.runs):
        yield f"{path} is not finished. Go on with it: evenbench resume {path}"
    if analysis.warnings:
        yield f"{path} is damaged. Restore it from a copy, or run its study again."


def _paired_rankings(old: Analysis, new: Analysis) -> Iterator[tuple[Ranking, Ranking]]:
    unmatched = list(old.rankings)
    for after in new.rankings:
        titles = [ranking.summary.title for ranking in unmatched]
        if after.summary.title in titles:
            yield unmatched.pop(titles.index(after.summary.title)), after


def _paired_rows(old: Ranking, new: Ranking) -> list[RowPair]:
    """Pair by name. A bare command or address is its own name, so those that were edited pair in their order."""
    before = {row.label: row for row in old.rows}
    after = {row.label: row for row in new.rows}
    pairs = [RowPair(new, before[name], row) for name, row in after.items() if name in before]
    removed = [row for name, row in before.items() if name not in after and _is_unnamed(row)]
    added = [row for name, row in after.items() if name not in before and _is_unnamed(row)]
    if len(removed) == len(added):
        pairs += [RowPair(new, old_row, new_row) for old_row, new_row in zip(removed, added, strict=True)]
    return pairs


def _is_unnamed(row: ResultRow) -> bool:
    contender = row.contender
    return contender is not None and (contender.command == row.label or row.label in (contender.url or ""))


def _other_changes(old: Analysis, new: Analysis, pairs: list[RowPair]) -> list[Change]:
    changes = what_changed(old.runs[0], new.runs[0], [(pair.old, pair.new) for pair in pairs])
    same_sites = [(before, after) for before in old.runs[1:] for after in new.runs if before.site == after.site]
    for before, after in same_sites:
        for change in what_changed(before, after, []):
            if change.kind == "machine":
                changes.append(change.model_copy(update={"name": f"{after.site}: {change.name}"}))
    paired = {row for pair in pairs for row in (pair.old, pair.new)}
    for analysis, side in ((old, "old"), (new, "new")):
        changes += [
            Change(kind="contender", name=f"{ranking.summary.title}: {row.label}", **{side: "present"})
            for ranking in analysis.rankings
            for row in ranking.rows
            if row not in paired
        ]
    return changes
