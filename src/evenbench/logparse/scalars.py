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
from evenbench.logparse.columns import (
    Columns,
    Row,
    TimeColumn,
    columns_of,
    is_evaluation,
    is_evaluation_row,
    plain_name,
)
from evenbench.logparse.layouts import NumberedRow, in_usual_layout
from evenbench.logparse.lines import LARGEST
from evenbench.logparse.micro_batches import for_whole_steps
from evenbench.logparse.steps import MAX_STEPS, RESTART_S, TOO_MANY_STEPS

#: The columns are chosen by so many rows.
SAMPLE_ROWS = 2000
MIN_DISORDER = 3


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
    #: Whether its clock begins again with each epoch.
    has_epoch_clock: bool = False

    @property
    def is_dated(self) -> bool:
        return bool(self.columns.clock and self.columns.clock.is_date)


def read_scalars(file: str, source: Rows) -> Scalars | None:
    rows = in_usual_layout(source.rows, SAMPLE_ROWS)
    opening = list(islice(rows, SAMPLE_ROWS))
    if not opening:
        return None
    sample = [row for _, row in opening]
    scalars = Scalars(file, for_whole_steps(columns_of(sample), sample))
    source.unused.update(name for row in sample for name in row if not scalars.columns.uses(name))
    reader = _RowReader(scalars)
    for line, row in chain(opening, rows):
        try:
            reader.take(row)
        except ValueError as error:
            raise InputError(f"line {line}: {error}. Correct or remove that line") from None
    _check_counts_steps(scalars, sample)
    _check_is_in_order(scalars)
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
        #: How many rows the last step has, and the time from its first to its last.
        self._step_rows = 0
        self._step_rows_s = 0.0
        self._runs_through_epochs = False
        self._run = ""
        self._runs: set[str] = set()

    def take(self, row: Row) -> None:
        scalars = self._scalars
        columns = scalars.columns
        is_labelled = is_evaluation_row(row, columns.split)
        if columns.loss in row and not is_labelled:
            scalars.loss = _number_or_nan(row[columns.loss]) if columns.loss else math.nan
        is_evaluated = is_labelled or self._is_evaluated(row)
        is_training = columns.training in row and columns.step in row and not is_labelled
        if not is_training and not is_evaluated:
            return
        index = len(scalars.values) // 3
        if index + len(scalars.evaluation_clocks) >= MAX_STEPS:
            raise InputError(TOO_MANY_STEPS)
        step = _number(row, columns.step) + self._earlier_steps
        clock = _seconds(row, columns.clock)
        if is_evaluated:
            # One in a step's own row is noted as if it had followed that row at once.
            if is_training and step != self._last_step:
                scalars.evaluations[index + 1] = Evaluation(step, clock)
            else:  # A step's clock is that of its first row.
                scalars.evaluations[index] = Evaluation(step, clock - self._step_rows_s)
            scalars.evaluation_clocks.append(clock)
        if not is_training:
            return
        if columns.run:
            self._check_is_one_run(row, step)
        if step != self._last_step:
            self._take_step(row, step, clock)
        elif not is_evaluated:
            self._take_further_row(row, clock)

    def _take_step(self, row: Row, step: float, clock: float) -> None:
        scalars = self._scalars
        columns = scalars.columns
        index = len(scalars.values) // 3
        # `1.000` is a thousand in some countries.
        if step % 1 != 0 or step < 0 or str(row[columns.step]).endswith(".000"):
            raise ValueError(f"`{columns.step}` is {str(row[columns.step])[:40]!r}, and not a count such as 1000")
        if step < self._last_step and self._begins_an_epoch(row):
            # An epoch's last steps may not be logged, so the time across its end is not that of known steps.
            scalars.evaluations[index] = Evaluation(math.nan, math.nan)
            step += self._last_step + 1 - self._earlier_steps
            self._earlier_steps = self._last_step + 1
        elif step > self._last_step and self._resets_clock_for_epoch(row, clock):
            scalars.evaluations[index] = Evaluation(math.nan, math.nan)
            scalars.has_epoch_clock = True
        elif step < self._last_step or self._was_down(row, clock):
            scalars.restarts.add(index)
        scalars.values.extend((step, clock, _seconds(row, columns.step_time)))
        self._last_step = step
        self._last_row = row
        self._step_rows = 1
        self._step_rows_s = 0.0

    def _take_further_row(self, row: Row, clock: float) -> None:
        """Take another micro-batch or rank of the last step."""
        columns = self._scalars.columns
        values = self._scalars.values
        self._step_rows += 1
        self._step_rows_s = clock - values[-2]
        if columns.has_micro_batches:
            values[-1] += (_seconds(row, columns.step_time) - values[-1]) / self._step_rows

    def _check_is_one_run(self, row: Row, step: float) -> None:
        """Refuse a run that begins anew or takes turns with another. A resume may have a new name."""
        run = " ".join(str(row.get(name, "")) for name in self._scalars.columns.run)
        if run == self._run:
            return
        if step <= self._last_step and (step <= self._scalars.values[0] or run in self._runs):
            raise InputError(f"it holds several runs, such as {self._run[:60]} and {run[:60]}. Give each run by itself")
        self._run = run
        self._runs.add(run)

    def _resets_clock_for_epoch(self, row: Row, clock: float) -> bool:
        epoch = self._scalars.columns.epoch
        if not epoch or self._runs_through_epochs or row.get(epoch) == self._last_row.get(epoch):
            return False
        if not _number_or_nan(row.get(epoch)) // 1 > _number_or_nan(self._last_row.get(epoch)) // 1:
            return False
        # Once a clock has run on through an epoch's end, its fall at another is a resume.
        self._runs_through_epochs = not clock < self._scalars.values[-2]
        return not self._runs_through_epochs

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


def _number_or_nan(value: Any) -> float:
    try:
        return _number({"value": value}, "value")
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


def _check_is_in_order(scalars: Scalars) -> None:
    """Refuse steps that go back again and again though none is repeated, which restarts don't explain."""
    if len(scalars.restarts) < MIN_DISORDER:
        return
    steps = np.frombuffer(scalars.values)[::3]
    if (np.diff(steps) < 0).sum() >= MIN_DISORDER and len(np.unique(steps)) == len(steps):
        raise InputError(f"its rows are not in the order of their steps. Sort them by `{scalars.columns.step}`")


def _check_counts_steps(scalars: Scalars, sample: Sequence[Row]) -> None:
    """Refuse W&B's own count where it is plain that a step makes several calls of `log`."""
    columns = scalars.columns
    if plain_name(columns.step) != "_step" or columns.step_time:
        return
    steps = [_number_or_nan(row.get(columns.step)) for row in sample]
    others = [row for row in sample if columns.training not in row and not any(map(is_evaluation, row))]
    if len(others) > len(sample) / 10 and (np.diff(steps) == 1).all():
        raise InputError("its `_step` counts the calls of `wandb.log`, and not steps. Log the step too, as `step`")
