"""Joins the ranks' journals into one of whole steps, which compares with that of a single process."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence

from evenbench.records.journal import JournalRow

LOSS_POINTS = 100


def of_all_ranks(by_rank: list[list[JournalRow]]) -> list[JournalRow]:
    if len(by_rank) <= 1:
        return next(iter(by_rank), [])
    rows = [_added_up(parts, parts[0].step) for parts in zip(*by_rank, strict=False)]
    for row, first in zip(rows, by_rank[0], strict=False):
        row.settings, row.dice, row.python_dice = first.settings, first.dice, first.python_dice
        if row.loss is not None:
            row.loss /= len(by_rank)
    return rows


def of_whole_steps(rows: list[JournalRow], passes: int) -> list[JournalRow]:
    if passes == 1:
        return rows
    groups = itertools.groupby(rows, key=lambda row: math.ceil(row.step / passes))
    by_step = {step: list(group) for step, group in groups}
    return [_added_up(parts, step) for step, parts in by_step.items() if len(parts) == passes]


def loss_curve(rows: list[JournalRow]) -> list[tuple[int, float]]:
    points = [(row.step, row.loss) for row in rows if row.loss is not None]
    width = max(1, math.ceil((len(points) - 1) / LOSS_POINTS))
    parts = [points[first : first + width] for first in range(1, len(points), width)]
    return points[:1] + [(part[-1][0], statistics.fmean(loss for _, loss in part)) for part in parts]


def _added_up(parts: Sequence[JournalRow], step: int) -> JournalRow:
    row = JournalRow(step=step, skipped=any(part.skipped for part in parts))
    row.dice, row.python_dice = parts[-1].dice, parts[-1].python_dice
    for name in ("samples", "tokens", "loss"):
        values = [getattr(part, name) for part in parts]
        if None not in values:
            setattr(row, name, sum(values))
    if all(part.sums for part in parts):
        by_array = zip(*(part.sums or () for part in parts), strict=False)
        row.sums = [(sum(total for total, _ in sums), sum(squares for _, squares in sums)) for sums in by_array]
    for part in parts:
        row.settings |= part.settings
    return row
