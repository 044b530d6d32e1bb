"""Tables of metrics in CSV or JSON lines, as Lightning's CSVLogger, W&B's exports and people's own loops write them."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec

from evenbench.errors import InputError
from evenbench.logparse.columns import step_column
from evenbench.logparse.scalars import NumberedRow

#: The header is sought in so many lines, and so many bytes.
HEADER_LINES = 20
HEADER_BYTES = 2**20
DELIMITERS = ",;\t"
#: How pandas, R and spreadsheets write that there is no value.
EMPTY = {"", " ", "nan", "NaN", "NA", "N/A", "#N/A", "None", "null", "NULL", "-"}
#: A chart's export from W&B has `RUN - METRIC`, and the same with these endings.
WANDB_BOUNDS = ("__MIN", "__MAX")
DECIMAL_COMMA = re.compile(r"\s*-?\d+,\d+(?:[eE][-+]?\d+)?\s*")


class Table(NamedTuple):
    kind: str
    rows: Iterator[NumberedRow]


def table_in(first: bytes, rest: Iterable[bytes]) -> Table | None:
    """Return the rows of a file whose first block begins a table with a column of steps."""
    opening = list(islice(_lines([first[:HEADER_BYTES]]), HEADER_LINES))
    lines = _lines(chain([first], rest))
    for number, line in enumerate(opening):
        if line.lstrip().startswith("{"):
            if step_column(list(_object_in(line) or ())):
                return Table("jsonl", _json_rows(lines))
            continue
        for delimiter in DELIMITERS:
            names = _header_in(line, delimiter)
            if len(names) > 1 and step_column([name.rpartition(" - ")[2] for name in names]):
                return Table("csv", _csv_rows(islice(lines, number, None), number, delimiter))
    return None


def _lines(blocks: Iterable[bytes]) -> Iterator[str]:
    for block in blocks:
        for line in block.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True):
            yield line.decode(errors="replace")


def _header_in(line: str, delimiter: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _csv_rows(lines: Iterator[str], lines_before: int, delimiter: str) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        names = _metric_names([name.strip() for name in header])
        short_line = None
        for cells in reader:
            line = lines_before + reader.line_num
            if cells == header or not any(cells):
                continue
            if short_line or any(cells[len(names) :]):
                raise InputError(
                    f"line {short_line or line} has not the {len(names)} cells of its header. Correct or remove it"
                )
            if len(cells) < len(names):  # The last line may still be being written.
                short_line = line
                continue
            if delimiter == ";":  # Spreadsheets choose it where the comma marks decimals.
                cells = [cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]
            yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name and cell not in EMPTY}
    except csv.Error as error:
        raise InputError(f"line {lines_before + reader.line_num} is not CSV ({error}). Check its quotes") from None


def _metric_names(header: list[str]) -> list[str]:
    """Return the columns' names, with an empty one for each that is to be passed over."""
    if any(name.endswith(WANDB_BOUNDS) for name in header):
        runs = sorted({name.rpartition(" - ")[0] for name in header} - {""})
        if len(runs) > 1:
            raise InputError(f"it holds several runs, such as {runs[0]} and {runs[1]}. Export each by itself")
        header = ["" if name.endswith(WANDB_BOUNDS) else name.rpartition(" - ")[2] for name in header]
        if header[0] == "Step":
            header = ["_step", *("" if name == "_step" else name for name in header[1:])]
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"it has two columns called `{max(named, key=named.count)}`. Rename one")
    return header


def _json_rows(lines: Iterator[str]) -> Iterator[NumberedRow]:
    has_begun = False
    for number, line in enumerate(lines, 1):
        row = _object_in(line)
        if row is not None:
            has_begun = True
            # NaN, which differs from itself, is how pandas writes that there is no value.
            yield number, {name: value for name, value in row.items() if value is not None and value == value}
        elif has_begun and line.lstrip().startswith("{") and line.endswith(("\n", "\r")):
            raise InputError(f"line {number} is not a JSON object. Correct or remove it")


def _object_in(line: str) -> dict[str, Any] | None:
    try:
        try:
            document = msgspec.json.decode(line)
        except msgspec.DecodeError:  # Python writes NaN, which only its own, slower reader takes.
            document = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None
