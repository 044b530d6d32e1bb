"""Brings a table's rows into the usual layout: a column for each metric, and the oldest row first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice, pairwise

from evenbench.errors import InputError
from evenbench.logparse.columns import DATES, RUNTIMES, SOME_TIME, Row, numbers_in, plain_name, step_column

#: A row with the number of its line or record.
NumberedRow = tuple[int, Row]
#: Beside a column `value`, these hold the metric's name, as in MLflow's exports.
METRIC_NAMES = ("key", "metric", "metric_name", "tag", "name", "variable")
#: A table that is turned round is held in memory.
MAX_REVERSED_ROWS = 100_000


def in_usual_layout(rows: Iterator[NumberedRow], sample_rows: int) -> Iterator[NumberedRow]:
    opening = list(islice(rows, sample_rows))
    sample = [row for _, row in opening]
    names = list(dict.fromkeys(name for row in sample for name in row))
    rows = chain(opening, rows)
    step = step_column(names)
    if step and _mostly_falls(numbers_in(step, sample)):
        rows = _oldest_first(rows, step, names)
    by_plain_name = {plain_name(name): name for name in names if "/" not in name}
    metric = next((by_plain_name[name] for name in METRIC_NAMES if name in by_plain_name), None)
    value = by_plain_name.get("value") or by_plain_name.get("metric_value")
    if metric and value:
        return ((line, _under_its_name(row, metric, value)) for line, row in rows)
    return rows


def _mostly_falls(steps: list[float]) -> bool:
    falls = [later < earlier for earlier, later in pairwise(steps) if later != earlier]
    return sum(falls) > max(1, 0.75 * len(falls))


def _oldest_first(rows: Iterator[NumberedRow], step: str, names: Sequence[str]) -> Iterator[NumberedRow]:
    held = list(islice(rows, MAX_REVERSED_ROWS + 1))
    if len(held) > MAX_REVERSED_ROWS:
        raise InputError(f"it has over {MAX_REVERSED_ROWS:,} rows, with the newest first. Sort it, oldest first")
    clocks = [name for name in names if plain_name(name) in DATES + RUNTIMES or SOME_TIME.fullmatch(plain_name(name))]

    def moment(numbered: NumberedRow) -> list[tuple[list[float], str]]:
        row = numbered[1]
        return [(numbers_in(name, [row]), str(row.get(name))) for name in clocks]

    for _, same_step in groupby(reversed(held), key=lambda numbered: numbered[1].get(step)):
        # A sort by step leaves one step's rows in any order.
        yield from sorted(same_step, key=moment)


def _under_its_name(row: Row, metric: str, value: str) -> Row:
    others = {name: cell for name, cell in row.items() if name not in (metric, value)}
    return {str(row[metric]): row[value]} | others if metric in row and value in row else others
