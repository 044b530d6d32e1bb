"""The check of unedited inference: did the models return the same rows, in whatever batches and order?"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evenbench.check.distances import HEADROOM, TOLERANCE, agreement_of
from evenbench.check.outputs import cause_of
from evenbench.check.tensor_files import Array, TensorFile, norm
from evenbench.check.track import Evidence, coarsest
from evenbench.records.checks import UpdateCheck
from evenbench.util.units import count_of

#: So many of the baseline's rows are looked for among the contender's.
COMPARED_ROWS = 256
#: The bounds of a contender's rows over the baseline's. It may add a warm-up, which only costs it time.
FEWER_ROWS = 0.9
MORE_ROWS = 2.0
#: A row's last columns are sums of its inputs.
INPUT_SUMS = 2


def rows_file(folder: Path) -> Path:
    return folder / "returned.safetensors"


def has_returned_rows(evidence: Evidence) -> bool:
    return evidence.loop is None and not evidence.unattached and rows_file(evidence.folder).exists()


@dataclass(frozen=True)
class RowDistance:
    error: float
    rows: int
    #: The share of the baseline's rows whose inputs the contender had too.
    same_inputs: float


def check_returned_rows(
    baseline: Evidence, contender: Evidence, twin_of: Callable[[str], Evidence | None]
) -> UpdateCheck:
    ours, theirs = (TensorFile(rows_file(side.folder)) for side in (baseline, contender))
    precision = coarsest(baseline.precision, contender.precision, ours.dtypes["precision"], theirs.dtypes["precision"])
    distance = _distance(ours, theirs)
    if distance is None:
        hint = f"its models return rows of other sizes than {baseline.name}'s, so the outputs can't be compared."
        return UpdateCheck(status="unchecked", cause="no-outputs", hint=hint)

    limit = TOLERANCE
    if distance.error > limit:
        twin = twin_of(precision)
        of_twin = _distance(ours, TensorFile(rows_file(twin.folder))) if twin and has_returned_rows(twin) else None
        if of_twin:
            limit = max(limit, HEADROOM * of_twin.error)
        if limit > 0.5 or (precision != "fp32" and not (of_twin and of_twin.error)):
            hint = f"its outputs are {distance.error:.1e} off, and no limit could be measured for them in {precision}."
            return UpdateCheck(status="unchecked", cause="no-limit", hint=hint)

    check = UpdateCheck(status="different", by="outputs", error=distance.error, tolerance=limit)
    our_rows, their_rows = int(ours.dtypes["rows"]), int(theirs.dtypes["rows"])
    if not FEWER_ROWS <= their_rows / our_rows <= MORE_ROWS:
        check.cause = "steps"
        check.hint = f"its models return {their_rows:,} rows, and {baseline.name}'s {our_rows:,}. Compare the loops."
    elif distance.error <= limit:
        check.status = "same"
        check.agreement = agreement_of(precision, has_error=bool(distance.error))
        check.covered = f"{distance.rows:,} of the {count_of(our_rows, 'row')} that its models returned"
    elif distance.same_inputs > 0.99:
        check.cause, check.hint = cause_of("outputs", distance.error)
    else:
        hint = f"its models get other inputs than {baseline.name}'s. Compare the preprocessing, and the seeds."
        return UpdateCheck(status="unchecked", cause="other-batches", hint=hint)
    return check


def _distance(ours: TensorFile, theirs: TensorFile) -> RowDistance | None:
    """Compare rows of the baseline's, spread over its run, each with the contender's for the same inputs."""
    widths = [width for width in ours.shapes if width in theirs.shapes]
    total = sum(shape[0] for shape in ours.shapes.values())
    if 2 * sum(ours.shapes[width][0] for width in widths) <= total:
        return None
    expected, found, same_inputs = [], [], []
    for width in widths:
        table, candidates = ours[width].astype(np.float64), np.nan_to_num(theirs[width].astype(np.float64), nan=1e30)
        count = min(len(table), max(1, COMPARED_ROWS * len(table) // total))
        for row in table[np.linspace(0, len(table) - 1, count).astype(int)]:
            is_same = np.abs(candidates[:, -INPUT_SUMS:] - row[-INPUT_SUMS:]).max(axis=1) <= 1e-3 * row[-1]
            expected.append(row[:-INPUT_SUMS])
            found.append(_nearest(candidates[is_same] if is_same.any() else candidates, row))
            same_inputs.append(is_same.any())
    wanted = np.concatenate(expected)
    if not np.isfinite(wanted).all() or not wanted.any():
        return None
    return RowDistance(norm(np.concatenate(found) - wanted) / norm(wanted), len(expected), float(np.mean(same_inputs)))


def _nearest(candidates: Array, row: Array) -> Array:
    values = candidates[:, :-INPUT_SUMS]
    return np.asarray(values[np.argmin(np.square(values - row[:-INPUT_SUMS]).sum(axis=1))])
