"""Tells from their names which of a job's scalars are its step, its time, its loss and its evaluations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

from evenbench.errors import InputError

#: The scalars that were logged together, without the empty ones.
Row = Mapping[str, Any]

#: The best first. W&B's `_step` is the last, since it may count the calls of `log`.
STEPS = ("global_step", "step", "steps", "iteration", "iter", "iter_num", "_step")
#: Other names of a step, which are believed if their values count up.
COUNTER = re.compile(
    r"(?:(?:global|train|training|trainer|opt|optim|optimizer|grad|gradient|update|current|completed|total|num|n)_)*"
    r"(?:step|iter|iteration|update)s?(?:_num|_count)?"
)
#: Columns that tell training from evaluation, and one run from another.
SPLITS = ("split", "mode", "phase", "subset")
RUN = re.compile(r"(?:run|exp|experiment|trial|job|model|config)(?:_?(?:id|uuid|name))?|name|seed|variant")
UNITS = {"ms": 1e-3, "msec": 1e-3, "millis": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "microseconds": 1e-6}
UNITS |= {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "min": 60, "minutes": 60, "h": 3600, "hours": 3600}
UNIT = rf"(?:_in)?(?:_(?P<unit>{'|'.join(UNITS)}))?"
PER_STEP = r"(?:step|iter|iteration|batch)_(?:time|timing|duration)|time_per_(?:step|iter|iteration)|dt"
STEP_TIME = re.compile(rf"(?:train_)?(?:{PER_STEP}|(?:step|iter)(?=_)){UNIT}")
UNIT_FIRST = re.compile(rf"(?P<unit>{'|'.join(UNITS)})_per_(?:step|iter|iteration)")
#: A time so far or a step's own, as its values show.
SOME_TIME = re.compile(
    rf"(?:total_)?(?:(?:elapsed|wall|run|train|training)_?)?(?:time|elapsed|clock|duration){UNIT}"
    r"|(?:(?:elapsed|wall|total)_)?seconds|(?:wall|total)_s"
)
DATES = (
    "_timestamp",
    "timestamp",
    "time_stamp",
    "wall_time",
    "walltime",
    "datetime",
    "date_time",
    "date",
    "created_at",
    "time",
)
#: W&B's seconds since the start.
RUNTIMES = ("_runtime", "relative_time_process", "relative_time_wall")
#: Megatron's, which is in seconds.
MEGATRON_STEP_TIME = "iteration-time"
QUALITY = r"(?:loss|acc|accuracy|ppl|perplexity|bleu|wer|f1|score|err|error)"
#: `dev` may also be a device or a deviation.
EVALUATION = re.compile(
    r"(?<![a-z])(?:val|valid|validate|validation|validating|eval|evaluate|evaluation|evaluating|test|testing"
    rf"|h[eo]ld[_-]?out){QUALITY}?(?![a-z])|^dev(?:/|$)|(?<![a-z])dev[^a-z]?{QUALITY}|{QUALITY}[^a-z]dev$|^v_?loss$"
)
WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
ISO_DATE = re.compile(r"\s*\d{4}[-/]?\d\d")
#: These have another axis than the step, or are written at an epoch's end.
OFF_STEP = re.compile(r" vs |epoch", re.IGNORECASE)
#: A number in this span of seconds is a date from 2001 to 2096, in only one of the units.
EPOCH_S = (1e9, 4e9)
#: A date that has been through float32, as in Lightning's `self.log`, is a multiple of this.
FLOAT32_DATE_S = 128
WHAT_TO_LOG = "With each step, log the seconds since the start as `elapsed_s`, or the step's own time as `step_time_s`"


@dataclass(frozen=True)
class TimeColumn:
    name: str
    #: In seconds.
    unit: float = 1.0
    is_date: bool = False
    #: Whether it is known to run on through evaluations.
    runs_on: bool = True


@dataclass(frozen=True)
class Columns:
    step: str
    #: A row that has it is a training step's.
    training: str
    loss: str | None
    clock: TimeColumn | None
    step_time: TimeColumn | None
    epoch: str | None
    #: A date beside W&B's time so far, which stands still while the job is down.
    date: TimeColumn | None = None
    #: Its cells say whether a row is an evaluation's.
    split: str | None = None
    #: Together they name a row's run.
    run: tuple[str, ...] = ()
    #: Whether a row's time is a micro-batch's. The unit of `step_time` then makes it a whole step's.
    has_micro_batches: bool = False

    def uses(self, name: str) -> bool:
        times = [column.name for column in (self.clock, self.step_time, self.date) if column]
        labels = (self.epoch, self.split, *self.run)
        return name in (self.step, self.training, self.loss, *labels, *times) or is_evaluation(name)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Return a name in lower case with underscores and without its group: `perf/Step time (s)` is `step_time_s`."""
    return re.sub(r"[^a-z0-9_]+", "_", _lower_case(name).rpartition("/")[2]).rstrip("_")


@lru_cache(maxsize=4096)
def is_evaluation(name: str) -> bool:
    return EVALUATION.search(_lower_case(name)) is not None


def is_evaluation_row(row: Row, split: str | None) -> bool:
    return split is not None and is_evaluation(str(row.get(split, "")))


def step_column(names: Sequence[str]) -> str | None:
    # A group's `step` may be anything, such as a timer's.
    usable = [name for name in names if "/" not in name or name.lower().startswith(("train/", "trainer/"))]
    return _first_named(usable, STEPS)


def columns_of(rows: Sequence[Row]) -> Columns:
    """Choose the columns by a table's first rows. Raise InputError if they give no step time beyond doubt."""
    split = _split_column(rows)
    rows = [row for row in rows if not is_evaluation_row(row, split)] or rows
    counts = Counter(name for row in rows for name in row)
    names = [name for name, _ in counts.most_common() if not is_evaluation(name)]
    step = _step_of(names, rows)
    run = tuple(name for name in names if RUN.fullmatch(plain_name(name)) and "/" not in name)
    rows = [row for row in rows if step in row]
    on_steps = [name for name in names if not OFF_STEP.search(name)]
    clock, step_time = _times(on_steps, rows, step)
    losses = [name for name in on_steps if "loss" in name.lower() and "scale" not in name.lower()]
    loss = _first_named(losses, ("loss", "train_loss")) or next(iter(losses), None)
    if step_time:
        training = step_time.name
    else:
        assert clock
        timed = {name for row in rows if clock.name in row for name in row}
        timed -= {split, *run}
        figures = [name for name in on_steps if name in timed and plain_name(name) not in (*STEPS, *DATES, *RUNTIMES)]
        if not figures and any(name.startswith("epoch_") for name in names):
            raise InputError(f"it has figures only for whole epochs. {WHAT_TO_LOG}")
        if not figures and len(names) < len(counts) and clock.name == "_timestamp":  # It has only evaluations.
            return Columns(step, "", None, clock, None, None)
        training = loss if loss in figures else next(iter(figures), clock.name)
    assert training
    date = _date_column("_timestamp", rows) if clock and plain_name(clock.name) in RUNTIMES else None
    return Columns(step, training, loss, clock, step_time, _first_named(names, ("epoch",)), date, split, run)


def _lower_case(name: str) -> str:
    return WORD_START.sub("_", name.strip()).lower()


def _split_column(rows: Sequence[Row]) -> str | None:
    labelled = (name for row in rows for name, cell in row.items() if cell in ("train", "Train", "TRAIN", "training"))
    names = list(dict.fromkeys(labelled))
    # Of several, the one that also has evaluations.
    mixed = (name for name in names if any(is_evaluation_row(row, name) for row in rows))
    return next(mixed, None) or _first_named([*names, *rows[0], *rows[-1]], SPLITS) or next(iter(names), None)


def _step_of(names: Sequence[str], rows: Sequence[Row]) -> str:
    step = step_column(names)
    if not step:
        raise InputError("it has no column of steps. Name that one `step`")
    if plain_name(step) != "_step":
        return step
    counts = {name: numbers_in(name, rows) for name in names if COUNTER.fullmatch(plain_name(name))}
    counters = [name for name, values in counts.items() if _counts_up(values)]
    if best := _first_named(counters, ("global_step",)):
        return best
    for other in counters[1:]:
        if any(row[other] != row[counters[0]] for row in rows if other in row and counters[0] in row):
            raise InputError(f"both `{counters[0]}` and `{other}` may be its step. Name that one `step`")
    return next(iter(counters), step)


def _counts_up(values: list[float]) -> bool:
    changes = [later > earlier for earlier, later in pairwise(values) if later != earlier]
    return all(value % 1 == 0 for value in values) and sum(changes) > 0.75 * len(changes)


def _times(names: list[str], rows: Sequence[Row], step: str) -> tuple[TimeColumn | None, TimeColumn | None]:
    """Return the clock and the step's own time, at least one of which is found."""
    clocks = [TimeColumn(name) for name in names if plain_name(name) in RUNTIMES]
    dates = [_date_column(name, rows) for name in names if plain_name(name) in DATES]
    clocks += filter(None, dates)
    step_times = [TimeColumn(name) for name in names if name == MEGATRON_STEP_TIME]
    doubts = []
    for name in names:
        plain = plain_name(name)
        per_step = STEP_TIME.fullmatch(plain) or UNIT_FIRST.fullmatch(plain)
        match = per_step or SOME_TIME.fullmatch(plain)
        if name == "train/time" and "train/batches" in names:  # Lightning's ThroughputMonitor.
            clocks.append(TimeColumn(name, runs_on=False))
        elif plain in DATES and max(numbers_in(name, rows), default=0) >= EPOCH_S[0]:
            doubts.append(f"`{name}` is no exact date, as when it is rounded to float32. {WHAT_TO_LOG}")
        elif plain in DATES and not match:
            doubts.append(f"`{name}` has no unit, and is no date. Name it `elapsed_s` or `elapsed_ms`")
        elif not match:
            continue
        elif not (match["unit"] or plain.endswith(("seconds", "_s"))):
            doubts.append(f"`{name}` has no unit. Add it to the name, as in `{plain}_s` or `{plain}_ms`")
        elif per_step:
            step_times.append(TimeColumn(name, UNITS[match["unit"]]))
        elif not numbers_in(name, rows):
            doubts.append(f"`{name}` holds no plain numbers, such as 1234.5. Take units and marks out of its cells")
        elif _is_time_so_far(name, rows):
            clocks.append(TimeColumn(name, UNITS[match["unit"] or "s"], runs_on="train" not in plain))
        elif not clocks and _is_own_time(name, rows, step):
            step_times.append(TimeColumn(name, UNITS[match["unit"] or "s"]))
        else:
            doubts.append(
                f"`{name}` may be one step's time or that since the row before. If it is one step's, name it "
                f"`step_time_{match['unit'] or 's'}`. Otherwise log the time so far as `elapsed_s`"
            )
    if not clocks and not step_times:
        raise InputError(f"its column {doubts[0]}" if doubts else f"it has steps but no times. {WHAT_TO_LOG}")
    # A date that can't be read is an error only if nothing else gives the time.
    readable = [clock for clock in clocks if not clock.is_date or _is_readable(clock.name, rows)]
    if readable or step_times:
        clocks = readable
    return next(iter(clocks), None), next(iter(step_times), None)


def _date_column(name: str, rows: Sequence[Row]) -> TimeColumn | None:
    numbers = numbers_in(name, rows)
    if not numbers:  # Dates as text.
        return TimeColumn(name, is_date=True) if any(":" in str(row.get(name, "")) for row in rows) else None
    units = [unit for unit in (1, 1e-3, 1e-6, 1e-9) if EPOCH_S[0] <= numbers[0] * unit < EPOCH_S[1]]
    if units and len(numbers) > 2 and all(number % FLOAT32_DATE_S == 0 for number in numbers) and units[0] == 1:
        return None
    return TimeColumn(name, units[0], is_date=True) if units else None


def _is_readable(date: str, rows: Sequence[Row]) -> bool:
    return bool(ISO_DATE.match(next(str(row[date]) for row in rows if date in row)))


def _first_named(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for plain in wanted for name in names if plain_name(name) == plain), None)


def numbers_in(name: str, rows: Sequence[Row]) -> list[float]:
    numbers = []
    for row in rows:
        try:
            numbers.append(float(row[name]))
        except (KeyError, TypeError, ValueError, OverflowError):
            continue
    return numbers


def _is_time_so_far(name: str, rows: Sequence[Row]) -> bool:
    """Tell whether a time falls only at a restart or with a new epoch."""
    rises, falls = _rises_and_falls(name, rows)
    if rises >= 8:
        return rises >= 9 * falls
    values = numbers_in(name, rows)
    return rises >= 2 and not falls and values[-1] >= 2 * values[0]


def _is_own_time(name: str, rows: Sequence[Row], step: str) -> bool:
    """Tell whether every step has a time, and these fall about as often as they rise."""
    steps = numbers_in(step, [row for row in rows if name in row])
    rises, falls = _rises_and_falls(name, rows)
    return all(later - earlier <= 1 for earlier, later in pairwise(steps)) and rises < 8 + 2 * falls


def _rises_and_falls(name: str, rows: Sequence[Row]) -> tuple[int, int]:
    """Count a column's changes within epochs."""
    epoch = _first_named(sorted({other for row in rows for other in row}), ("epoch",)) or "epoch"
    timed = [row for row in rows if name in row]
    epochs = [list(same) for _, same in groupby(timed, lambda row: [whole // 1 for whole in numbers_in(epoch, [row])])]
    if 2 * len(epochs) > len(timed):  # An epoch has about one row.
        epochs = [timed]
    changes = [later - earlier for same in epochs for earlier, later in pairwise(numbers_in(name, same))]
    return sum(change > 0 for change in changes), sum(change < 0 for change in changes)
