"""Tables of metrics in CSV or JSON lines, as Lightning's CSVLogger, W&B's exports and people's own loops write them."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from evenbench.errors import InputError
from evenbench.logparse.columns import step_column
from evenbench.logparse.documents import documents_in
from evenbench.logparse.layouts import NumberedRow
from evenbench.logparse.scalars import Rows

#: The header is sought in so many lines, and so many bytes.
HEADER_LINES = 20
HEADER_BYTES = 2**20
DELIMITERS = ",;\t"
#: How pandas, R and spreadsheets write that there is no value.
EMPTY = {"", " ", "nan", "NaN", "NA", "N/A", "#N/A", "None", "null", "NULL", "-"}
#: A chart's export from W&B has `RUN - METRIC`, and the same with these endings.
WANDB_BOUNDS = ("__MIN", "__MAX")
DECIMAL_COMMA = re.compile(r"\s*-?\d+,\d+(?:[eE][-+]?\d+)?\s*")


def table_in(first: bytes, rest: Iterable[bytes], name: str) -> Rows | None:
    """Return the rows of a file whose first block begins a table with a column of steps."""
    if step_column(_first_keys_of_list(first[:HEADER_BYTES])):
        items = enumerate(documents_in(chain([first], rest), name), 1)
        return Rows("jsonl", ((number, _filled(item)) for number, item in items if isinstance(item, dict)), set())
    opening = list(islice(_lines([first[:HEADER_BYTES]]), HEADER_LINES))
    lines = _lines(chain([first], rest))
    for number, line in enumerate(opening):
        if line.lstrip().startswith("{"):
            if step_column(list(_object_in(line) or ())):
                return Rows("jsonl", _json_rows(lines), set())
            continue
        for delimiter in DELIMITERS:
            names = _header_in(line, delimiter)
            if len(names) > 1 and step_column([column.rpartition(" - ")[2] for column in names]):
                unused: set[str] = set()
                return Rows("csv", _csv_rows(islice(lines, number, None), number, delimiter, unused), unused)
    return None


def _first_keys_of_list(opening: bytes) -> list[str]:
    """Return the keys of the first object of a JSON list."""
    match = re.match(rb"(?:\xef\xbb\xbf)?\s*\[\s*(?=\{)", opening)
    if not match:
        return []
    try:
        return list(json.JSONDecoder().raw_decode(opening[match.end() :].decode(errors="replace"))[0])
    except (ValueError, RecursionError):
        return []


def _lines(blocks: Iterable[bytes]) -> Iterator[str]:
    for block in blocks:
        for line in block.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True):
            yield line.decode(errors="replace")


def _header_in(line: str, delimiter: str) -> list[str]:
    try:
        return [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _csv_rows(lines: Iterator[str], lines_before: int, delimiter: str, unused: set[str]) -> Iterator[NumberedRow]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        names = _metric_names([name.strip() for name in header])
        used = [(place, name) for place, name in enumerate(names) if name]
        is_narrowed = False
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
            if unused and not is_narrowed:
                used = [(place, name) for place, name in used if name not in unused]
                is_narrowed = True
            row = {name: cells[place] for place, name in used if cells[place] not in EMPTY}
            if delimiter == ";":  # Spreadsheets choose it where the comma marks decimals.
                row |= {name: cell.replace(",", ".") for name, cell in row.items() if DECIMAL_COMMA.fullmatch(cell)}
            yield line, row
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
            yield number, _filled(row)
        elif has_begun and line.lstrip().startswith("{") and line.endswith(("\n", "\r")):
            raise InputError(f"line {number} is not a JSON object. Correct or remove it")


def _filled(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row's values, with those of an inner object as `group/name`."""
    filled = {}
    groups = [("", row)]
    for prefix, group in groups:
        for name, value in group.items():
            if type(value) is dict:
                groups.append((f"{prefix}{name}/", value))
            # NaN, which differs from itself, is how pandas writes that there is no value.
            elif value is not None and value == value:
                filled[prefix + name] = value
    return filled


def _object_in(line: str) -> dict[str, Any] | None:
    try:
        try:
            document = msgspec.json.decode(line)
        except msgspec.DecodeError:  # Python writes NaN, which only its own, slower reader takes.
            document = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None
