"""Tells whether the time that a table states is a whole step's, a micro-batch's, or in doubt."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from evenbench.errors import InputError
from evenbench.logparse.columns import Columns, Row, is_evaluation_row, numbers_in, plain_name

COUNTER = re.compile(r"(?:iter|iteration|batch|(?:micro|accum)_?(?:step|batch|iter))(?:_(?:num|idx|index|id))?")
RANK = re.compile(r"(?:(?:global|local|node|dp)_)?rank|(?:node|host|worker|gpu|device|process)(?:_(?:id|index))?|pid")
#: Fewer rows that repeat a step are those of resumes and summaries.
REPEATED_SHARE = 0.2


def for_whole_steps(columns: Columns, sample: Sequence[Row]) -> Columns:
    """Return columns that give a whole step's time. Raise InputError if there are none."""
    time = columns.step_time
    if not time:
        return columns
    rows = [row for row in sample if time.name in row and columns.step in row]
    rows = [row for row in rows if not is_evaluation_row(row, columns.split)]
    if not rows:
        return columns
    is_shared = _shares_steps(rows, columns)
    name = plain_name(time.name)
    if "iter" in name or "batch" in name or (is_shared and "step" not in name):
        counters = [other for other in rows[0] if other != columns.step and COUNTER.fullmatch(plain_name(other))]
        count = max((_micro_batches(rows, counter, columns.step) for counter in counters), default=1)
        if count > 1:
            return replace(columns, step_time=replace(time, unit=time.unit * count), has_micro_batches=True)
    if not is_shared:
        return columns
    if columns.clock:
        return replace(columns, step_time=None)
    raise InputError(
        f"several rows have the same `{columns.step}`, and `{time.name}` may be a micro-batch's or each rank's. Add a "
        "column `micro_step` (beside `batch_time_s`) or `rank`, or log the time so far as `elapsed_s`"
    )


def _shares_steps(rows: Sequence[Row], columns: Columns) -> bool:
    """Tell whether one rank of one run writes several rows for a step."""
    labels = [columns.step, *columns.run, *(name for name in rows[0] if RANK.fullmatch(plain_name(name)))]
    repeats = 0
    seen: set[str] = set()
    for earlier, row in pairwise([{}, *rows]):
        if row[columns.step] != earlier.get(columns.step):
            seen.clear()
        # A row with other columns, such as an evaluation's, is no further micro-batch.
        kind = str([sorted(row), [row.get(name) for name in labels]])
        repeats += kind in seen
        seen.add(kind)
    return repeats > REPEATED_SHARE * len(rows)


def _micro_batches(rows: Sequence[Row], counter: str, step: str) -> int:
    """Return how far a counter goes in one step."""
    pairs = [numbers_in(step, [row]) + numbers_in(counter, [row]) for row in rows]
    pairs = [pair for pair in pairs if len(pair) == 2 and all(number % 1 == 0 for number in pair)]
    firsts = [pair for earlier, pair in pairwise(pairs) if pair[0] != earlier[0]]
    changes = [(later[0] - earlier[0], later[1] - earlier[1]) for earlier, later in pairwise(firsts)]
    if not any(counted for _, counted in changes):  # It begins again with each step.
        return len({count for _, count in pairs})
    rises = [(steps, counted) for steps, counted in changes if steps > 0 and counted > 0]
    return round(sum(counted for _, counted in rises) / sum(steps for steps, _ in rises)) if rises else 1
