"""Arrival times from a file: one number a line, a table, or JSON Lines."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from evenbench.errors import InputError
from evenbench.json_files import contents, first_of, records
from evenbench.traffic.arrivals import Schedule
from evenbench.workloads.serving.settings import MAX_REQUESTS, MAX_TOKENS

MAX_BYTES = 2**28
#: Column names, without case, spaces or underscores. They cover Azure's, BurstGPT's and Mooncake's traces.
TIME = ("timestamp", "time", "seconds", "ats", "arrival", "arrivaltime")
INPUT = ("inputtokens", "inputlength", "prompttokens", "contexttokens", "requesttokens")
OUTPUT = ("outputtokens", "outputlength", "completiontokens", "generatedtokens", "responsetokens")


def read(path: Path) -> Schedule:
    return _read(path, path.stat().st_mtime_ns, path.stat().st_size)


@lru_cache(maxsize=2)
def _read(path: Path, changed_ns: int, size: int) -> Schedule:
    arrivals: list[tuple[float, float, float]] = []
    for name, data in contents(path, MAX_BYTES):
        is_json = data[:4096].lstrip().startswith((b"{", b"["))
        for place, record in records(name, data) if is_json else _table(name, data):
            if len(arrivals) == MAX_REQUESTS:
                raise InputError(f"{path} is over the limit of {MAX_REQUESTS:,} arrivals. Give a part of it.")
            try:
                arrivals.append(_arrival(record if isinstance(record, dict) else {"time": record}))
            except ValueError as error:
                raise InputError(f"{place}: {error}.") from None
    if not arrivals:
        raise InputError(f"{path} holds no arrivals. Write each request's time in seconds, one a line.")
    schedule = np.array(sorted(arrivals, key=lambda arrival: arrival[0]))
    schedule[:, 0] -= schedule[0, 0]
    return schedule


def _table(name: str, data: bytes) -> Iterator[tuple[str, dict[str, str]]]:
    header: list[str] = []
    delimiter = None
    for number, line in enumerate(data.decode(errors="replace").splitlines(), 1):
        if not line.strip(" \t,;\xa0") or line.lstrip().startswith(("#", "sep=")):
            continue
        if not header:
            delimiter = next((mark for mark in "\t;," if mark in line.strip()), None)
        cells = [cell.strip().strip('"') for cell in (line.split(delimiter) if delimiter else [line])]
        if not header and cells[0][:1].isalpha():
            header = cells
            continue
        # Without a header, a comma could as well be a decimal one.
        if not header and cells[1:]:
            raise InputError(f"{name}, line {number}: several columns need a header, such as timestamp,input_tokens.")
        header = header or ["time"]
        yield f"{name}, line {number}", dict(zip(header, cells, strict=False))


def _arrival(record: dict[str, Any]) -> tuple[float, float, float]:
    fields = {re.sub(r"[\W_]", "", key.lower()): value for key, value in record.items() if value != ""}
    if (moment := first_of(fields, "timestampms", *TIME)) is None:
        raise ValueError("it has no time. Name its column `timestamp`, in seconds or as a date, or `timestamp_ms`")
    # Mooncake's traces, which `input_length` gives away, count milliseconds.
    in_ms = "timestampms" in fields or {"timestamp", "inputlength"} <= fields.keys()
    seconds = _number(moment) / (1000 if in_ms else 1)
    if math.isnan(seconds):
        try:
            date = datetime.fromisoformat(str(moment).strip())
        except ValueError:
            raise ValueError(f"{str(moment)[:40]!r} is neither a number of seconds nor an ISO date") from None
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    lengths = []
    for names in (INPUT, OUTPUT):
        given = first_of(fields, *names)
        if given is not None and not 0 <= _number(given) <= MAX_TOKENS:
            raise ValueError(f"the length {str(given)[:40]!r} is not a number of tokens up to {MAX_TOKENS:,}")
        lengths.append(0.0 if given is None else max(1.0, _number(given)))
    return seconds, lengths[0], lengths[1]


def _number(value: Any) -> float:
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
