"""The check of steps between sites, on the outputs or the samples of the weights that each site kept."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.same_work import compare_steps
from evenbench.check.snapshots import Snapshots, snapshot_file
from evenbench.check.updates import Evidence, is_marginal
from evenbench.records.checks import Check
from evenbench.records.plan import Checking
from evenbench.util.files import short_hash

#: Of each tensor, fewer where a model has many.
MOST_VALUES, FEWEST_VALUES, VALUES_IN_ALL = 2048, 128, 100_000


def samples_folder(comparison: str, contender: str) -> Path:
    return Path("samples", short_hash(comparison, contender))


def samples_of(folder: Path, steps: list[int], checking: Checking) -> Iterator[tuple[str, bytes]]:
    """Yield a file for each step, with the same positions of each tensor in all."""
    if checking.by == "outputs":
        yield from ((file.name, file.read_bytes()) for file in (snapshot_file(folder, step) for step in steps))
        return
    snapshots = Snapshots(folder)
    count = 2 * (max(FEWEST_VALUES, min(MOST_VALUES, VALUES_IN_ALL // max(1, len(snapshots.shapes)))) // 2)
    for step in (0, *steps):
        tensors = {}
        for name, shape in snapshots.shapes.items():
            tensors[name] = values = snapshots.at(step, name)
            if values.size > count:
                # This generator's numbers are the same in every version of NumPy.
                chosen = values.ravel()[np.random.RandomState(0).randint(values.size, size=count)]
                tensors[name] = chosen.reshape(2, -1) if sum(side > 1 for side in shape) > 1 else chosen
        yield snapshot_file(Path(), step).name, save(tensors, snapshots.dtypes)


def checks_by_updates(first: ComparisonResult, other: ComparisonResult) -> dict[ResultRow, Check]:
    """Layouts differ between frameworks, so a contender is held against itself, or one that it matched at home."""
    standards = {entry.row.contender: entry for entry in _in_step(first)}
    in_step, direct = _in_step(other), {}
    checking = first.comparison.checking if first.comparison else Checking()
    for entry in other.ranked:
        if (standard := standards.get(entry.row.contender)) and (check := _compare(checking, standard, entry)):
            direct[entry] = check
    for bridge in (entry for entry in in_step if entry in direct and direct[entry].status == "same"):
        through = {"covered": f"through {bridge.label}, {direct[bridge].covered}"}
        return {entry: direct[bridge].model_copy(update=through) for entry in in_step} | direct
    return direct


def _in_step(section: ComparisonResult) -> list[ResultRow]:
    """Its baseline, and those whose steps matched that one's."""
    return [
        e
        for e in section.ranked
        if e.row.verdict == "baseline" or (e.row.check.status == "same" and e.row.check.by != "quality")
    ]


def _compare(checking: Checking, standard: ResultRow, entry: ResultRow) -> Check | None:
    """None where the samples settle nothing. A near miss may be one ReLU that rounding tipped over."""
    ours, theirs = _evidence(standard), _evidence(entry)
    if not ours or not theirs:
        return None
    try:
        check = compare_steps(checking, ours, theirs)
    except (SafetensorError, OSError, ValueError):
        return None
    if check.status == "unchecked" or is_marginal(check):
        return None
    covered = check.covered and f"a sample of {check.covered}"
    return Check(**check.model_dump(exclude={"tensors", "covered"}), covered=covered)


def _evidence(entry: ResultRow) -> Evidence | None:
    checked = (trial for trial in entry.trials if trial.loop and trial.loop.checked_steps and not trial.failure)
    if not (trial := next(checked, None)) or not entry.run or not entry.run.folder:
        return None
    folder = entry.run.folder / samples_folder(trial.comparison, trial.contender)
    precision = trial.facts.get("precision", "fp32")
    return Evidence(entry.label, trial.loop, folder, entry.row.params, precision) if folder.is_dir() else None
