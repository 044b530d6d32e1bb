"""Arrival times from a file: one number a line, a table, or JSON Lines."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from evenbench.errors import InputError
from evenbench.loadgen.arrivals import Schedule
from evenbench.util.json_files import contents, first_of, is_json, records
from evenbench.workloads.serving.settings import MAX_REQUESTS, MAX_TOKENS

MAX_BYTES = 2**28
#: Column names, without case, spaces or underscores. They cover Azure's, BurstGPT's and Mooncake's traces.
TIME = ("timestamp", "time", "seconds", "ats", "arrival", "arrivaltime")
INPUT = ("inputtokens", "inputlength", "prompttokens", "contexttokens", "requesttokens")
OUTPUT = ("outputtokens", "outputlength", "completiontokens", "generatedtokens", "responsetokens")
NO_TIME = "it has no time. Name its column `timestamp`, in seconds or as a date, or `timestamp_ms`"
#: A spreadsheet's `#DIV/0!` or `#N/A` is no comment.
COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|sep=)")
#: A thousand and more in one country, and about one in another.
AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
#: Seconds from 1970 to beyond the year 5000. A larger time counts something smaller.
MAX_SECONDS = 1e11
#: The years 2000 to 2100 as a spreadsheet counts them, in days, and a month of those.
SERIAL_DAYS = (36_526, 73_050)
MONTH = 31


def read(path: Path) -> Schedule:
    return _read(path, path.stat().st_mtime_ns, path.stat().st_size)


@lru_cache(maxsize=2)
def _read(path: Path, changed_ns: int, size: int) -> Schedule:
    arrivals: list[tuple[float, float, float]] = []
    for name, data in contents(path, MAX_BYTES):
        read_records = records if is_json(data) else _table
        for place, record in read_records(name, data):
            if len(arrivals) == MAX_REQUESTS:
                raise InputError(f"{path} is over the limit of {MAX_REQUESTS:,} arrivals. Give a part of it.")
            try:
                arrivals.append(_arrival(record if isinstance(record, dict) else {"time": record}))
            except ValueError as error:
                raise InputError(f"{place}: {error}.") from None
    if not arrivals:
        raise InputError(f"{path} holds no arrivals. Write each request's time in seconds, one a line.")
    schedule = np.array(sorted(arrivals, key=lambda arrival: arrival[0]))
    first, last = schedule[0, 0], schedule[-1, 0]
    if SERIAL_DAYS[0] < first < last < min(SERIAL_DAYS[1], first + MONTH):
        raise InputError(
            f"{path}: times such as {first:.10g} could be seconds, or dates that a spreadsheet saved as days. "
            "Format the column as dates, or count seconds from 0."
        )
    schedule[:, 0] -= first
    return schedule


def _table(name: str, data: bytes) -> Iterator[tuple[str, dict[str, str]]]:
    header: list[str] = []
    delimiter = None
    for number, line in enumerate(data.decode().splitlines(), 1):
        if not line.strip(" \t,;\xa0") or COMMENT.match(line):
            continue
        if not header:
            delimiter = next((mark for mark in "\t;," if mark in line.strip()), None)
        place = f"{name}, line {number}"
        cells = _cells(line, delimiter)
        if not header and any(cell[:1].isalpha() for cell in cells):
            header = cells
            if not {"timestampms", *TIME} & set(map(_plain, header)):
                raise InputError(f"{place}: {NO_TIME}, and put that header first.")
            continue
        # Without a header, a comma could as well be a decimal one.
        if not header and len(cells) > 1:
            raise InputError(f"{place}: several columns need a header, such as timestamp,input_tokens.")
        header = header or ["time"]
        if any(cells[len(header) :]):
            raise InputError(f"{place}: it has more fields than the header. Write numbers without commas.")
        yield place, dict(zip(header, cells, strict=False))


def _cells(line: str, delimiter: str | None) -> list[str]:
    cells = line.split(delimiter) if delimiter else [line]
    if delimiter and '"' in line:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    # Semicolons separate where the comma is the decimal mark.
    if delimiter == ";":
        cells = [cell.replace(",", ".") for cell in cells]
    return [cell.strip().strip('"') for cell in cells]


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def _arrival(record: dict[str, Any]) -> tuple[float, float, float]:
    fields = {_plain(key): value for key, value in record.items() if value != ""}
    moment = first_of(fields, "timestampms", *TIME)
    if moment is None:
        raise ValueError(NO_TIME)
    # Mooncake's traces, which `input_length` gives away, count milliseconds.
    in_ms = "timestampms" in fields or {"timestamp", "inputlength"} <= fields.keys()
    return _seconds(str(moment).strip(), in_ms), _length(first_of(fields, *INPUT)), _length(first_of(fields, *OUTPUT))


def _seconds(text: str, in_ms: bool) -> float:
    if "," in text and AMBIGUOUS.fullmatch(text):
        raise ValueError(f"the comma in {text} is ambiguous. Write a decimal point, and no mark for thousands")
    seconds = _number(text) / (1000 if in_ms else 1)
    if abs(seconds) > MAX_SECONDS:
        raise ValueError(f"{text[:40]} is too large a time. Give seconds, or milliseconds as `timestamp_ms`")
    if not math.isnan(seconds):
        return seconds
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is neither a number of seconds nor a date like 2024-05-10 18:15:46") from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _length(given: Any) -> float:
    if given is None:
        return 0
    text = str(given)
    if AMBIGUOUS.fullmatch(text) or not 0 <= _number(text) <= MAX_TOKENS:
        raise ValueError(f"the length {text[:40]!r} is not a number of tokens up to {MAX_TOKENS}, in digits alone")
    return max(1, int(_number(text)))


def _number(text: str) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
