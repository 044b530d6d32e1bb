"""Reads steps, times and evaluations from rows of named scalars, as in TensorBoard's events and tables."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from evenbench.errors import InputError
from evenbench.logparse.columns import Columns, Row, TimeColumn, columns_of, is_evaluation, plain_name
from evenbench.logparse.lines import LARGEST
from evenbench.logparse.steps import MAX_STEPS, RESTART_S, TOO_MANY_STEPS

#: The columns are chosen by so many rows.
SAMPLE_ROWS = 2000
#: A row with the number of its line or record.
NumberedRow = tuple[int, Row]


class Rows(NamedTuple):
    #: The form of the file.
    kind: str
    rows: Iterator[NumberedRow]
    #: Filled once the columns are chosen. To save time, later rows may lack these scalars.
    unused: set[str]


@dataclass
class Evaluation:
    step: float
    clock: float


@dataclass
class Scalars:
    """What one file holds."""

    file: str
    columns: Columns
    #: The step, the clock and the stated time of each training row.
    values: array[float] = field(default_factory=lambda: array("d"))
    loss: float = math.nan
    #: The last evaluation before a training row, by that row's index.
    evaluations: dict[int, Evaluation] = field(default_factory=dict)
    #: All evaluations' dates, for a file that has nothing else.
    evaluation_clocks: array[float] = field(default_factory=lambda: array("d"))
    #: The indices of the training rows that follow a restart.
    restarts: set[int] = field(default_factory=set)

    @property
    def is_dated(self) -> bool:
        return bool(self.columns.clock and self.columns.clock.is_date)


def read_scalars(file: str, source: Rows) -> Scalars | None:
    sample = list(islice(source.rows, SAMPLE_ROWS))
    if not sample:
        return None
    scalars = Scalars(file, columns_of([row for _, row in sample]))
    source.unused.update(name for _, row in sample for name in row if not scalars.columns.uses(name))
    reader = _RowReader(scalars)
    for line, row in chain(sample, source.rows):
        try:
            reader.take(row)
        except ValueError as error:
            raise InputError(f"line {line}: {error}. Correct or remove that line") from None
    _check_counts_steps(scalars, [row for _, row in sample])
    return scalars


class _RowReader:
    def __init__(self, scalars: Scalars) -> None:
        self._scalars = scalars
        self._names: set[str] = set()
        self._evaluation_names: list[str] = []
        self._last_results: list[Any] = []
        self._last_row: Row = {}
        self._last_step = math.nan
        #: The steps of earlier epochs, where each epoch counts its own.
        self._earlier_steps = 0.0

    def take(self, row: Row) -> None:
        scalars = self._scalars
        columns = scalars.columns
        if columns.loss in row:
            scalars.loss = _loss(row[columns.loss]) if columns.loss else math.nan
        is_evaluated = self._is_evaluated(row)
        is_training = columns.training in row and columns.step in row
        if not is_training and not is_evaluated:
            return
        index = len(scalars.values) // 3
        if index + len(scalars.evaluation_clocks) >= MAX_STEPS:
            raise InputError(TOO_MANY_STEPS)
        step = _number(row, columns.step) + self._earlier_steps
        clock = _seconds(row, columns.clock)
        if is_evaluated:
            # One in a step's own row is noted as if it had followed that row at once.
            is_new_step = is_training and step != self._last_step
            scalars.evaluations[index + 1 if is_new_step else index] = Evaluation(step, clock)
            scalars.evaluation_clocks.append(clock)
        if not is_training or step == self._last_step:
            return
        # `1.000` is a thousand in some countries.
        if step % 1 != 0 or step < 0 or str(row[columns.step]).endswith(".000"):
            raise ValueError(f"`{columns.step}` is {str(row[columns.step])[:40]!r}, and not a count such as 1000")
        if step < self._last_step and self._begins_an_epoch(row):
            # An epoch's last steps may not be logged, so the time across its end is not that of known steps.
            scalars.evaluations[index] = Evaluation(math.nan, math.nan)
            step += self._last_step + 1 - self._earlier_steps
            self._earlier_steps = self._last_step + 1
        elif step < self._last_step or self._was_down(row, clock):
            scalars.restarts.add(index)
        scalars.values.extend((step, clock, _seconds(row, columns.step_time)))
        self._last_step = step
        self._last_row = row

    def _is_evaluated(self, row: Row) -> bool:
        if not self._names.issuperset(row):
            self._evaluation_names += filter(is_evaluation, row.keys() - self._names)
            self._names.update(row)
        if not self._evaluation_names or row.keys().isdisjoint(self._evaluation_names):
            self._last_results = []
            return False
        # Some programs repeat the newest results in each step's row.
        results = [row.get(name) for name in self._evaluation_names]
        is_repeated = results == self._last_results and self._scalars.columns.training in row
        self._last_results = results
        return not is_repeated

    def _begins_an_epoch(self, row: Row) -> bool:
        epoch = self._scalars.columns.epoch
        return bool(epoch and _number(row, epoch) > _number(self._last_row, epoch))

    def _was_down(self, row: Row, clock: float) -> bool:
        """Tell whether the job started again since the last row: its time so far fell, or lags behind the date."""
        if not self._scalars.values or self._scalars.is_dated:
            return False
        seconds = clock - self._scalars.values[-2]
        date = self._scalars.columns.date
        return seconds < 0 or _seconds(row, date) - _seconds(self._last_row, date) > seconds + RESTART_S


def _number(row: Row, name: str, unit: float = 1) -> float:
    value = row.get(name, math.nan)
    try:
        number = float(value) * unit
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"`{name}` is {str(value)[:40]!r}, which is not a plain number such as 1234.5") from None
    return number if abs(number) < LARGEST else math.nan


def _loss(value: Any) -> float:
    try:
        return _number({"loss": value}, "loss")
    except ValueError:  # The times are of use without it.
        return math.nan


def _seconds(row: Row, column: TimeColumn | None) -> float:
    if not column:
        return math.nan
    value = row.get(column.name)
    if not (column.is_date and isinstance(value, str) and ":" in value):
        return _number(row, column.name, column.unit)
    try:
        date = datetime.fromisoformat(value.strip().replace("/", "-"))
    except ValueError:
        raise ValueError(f"`{column.name}` is {value[:40]!r}, and not a date such as 2026-01-31 23:59:59") from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _check_counts_steps(scalars: Scalars, sample: Sequence[Row]) -> None:
    """Refuse W&B's own count where it is plain that a step makes several calls of `log`."""
    columns = scalars.columns
    if plain_name(columns.step) != "_step" or columns.step_time:
        return
    steps = [_loss(row.get(columns.step)) for row in sample]
    others = [row for row in sample if columns.training not in row and not any(map(is_evaluation, row))]
    if len(others) > len(sample) / 10 and (np.diff(steps) == 1).all():
        raise InputError("its `_step` counts the calls of `wandb.log`, and not steps. Log the step too, as `step`")
