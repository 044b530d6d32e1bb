"""Pair the rows of an old run and a new one, and put each pair through the gates."""

from __future__ import annotations

from collections.abc import Iterator

from evenbench.analysis.gates.changes import what_changed
from evenbench.analysis.gates.row_gates import RowPair, Thresholds, gates_of
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.errors import InputError
from evenbench.records.changes import Change, Regressions

FALSE_ALARMS = 0.05
#: Time, memory and one quality.
GATES_PER_ROW = 3


def level_for(gates: int) -> float:
    """Return the level of a two-sided interval at which all gates together raise a false alarm in 5% of tries."""
    return 1 - 2 * FALSE_ALARMS / max(1, gates)


def find_regressions(old: Analysis, new: Analysis, limits: Thresholds) -> Regressions:
    pairs = [pair for before, after in _paired_rankings(old, new) for pair in _paired_rows(before, after)]
    level = level_for(sum(GATES_PER_ROW + max(0, len(pair.qualities) - 1) for pair in pairs))
    gates = [gate for pair in pairs for gate in gates_of(pair, level, limits)]
    if all(gate.outcome == "not comparable" for gate in gates):
        why = gates[0].note if gates else "they share no workload and contender"
        raise InputError(f"nothing in these runs can be compared: {why}. Run the same study twice.")
    unfinished = [f"{run.path} is not finished." for run in old.runs + new.runs if not run.complete]
    return Regressions(
        old=str(old.runs[0].known_as),
        new=str(new.runs[0].known_as),
        regressed=any(gate.outcome == "regressed" for gate in gates),
        gates=gates,
        changes=_other_changes(old, new, pairs),
        warnings=old.warnings + new.warnings + unfinished,
    )


def _paired_rankings(old: Analysis, new: Analysis) -> Iterator[tuple[Ranking, Ranking]]:
    unmatched = list(old.rankings)
    for after in new.rankings:
        titles = [ranking.summary.title for ranking in unmatched]
        if after.summary.title in titles:
            yield unmatched.pop(titles.index(after.summary.title)), after


def _paired_rows(old: Ranking, new: Ranking) -> list[RowPair]:
    """Pair by name. A command is its own name, so commands that were edited pair in their order."""
    before = {row.label: row for row in old.rows}
    after = {row.label: row for row in new.rows}
    pairs = [RowPair(new, before[name], row) for name, row in after.items() if name in before]
    removed = [row for name, row in before.items() if name not in after and _is_named_by_command(row)]
    added = [row for name, row in after.items() if name not in before and _is_named_by_command(row)]
    if len(removed) == len(added):
        pairs += [RowPair(new, old_row, new_row) for old_row, new_row in zip(removed, added, strict=True)]
    return pairs


def _is_named_by_command(row: ResultRow) -> bool:
    return row.contender is not None and row.contender.command == row.label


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
