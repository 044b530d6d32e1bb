"""Arrival times, lengths and shared prefixes from a file: one number a line, a table, or JSON Lines."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evenbench.errors import InputError
from evenbench.loadgen.arrivals import Schedule
from evenbench.util.json_files import contents, first_of, is_json, records
from evenbench.util.tables import COMMENT, Header, cells, find_header, lines_of, plain
from evenbench.workloads.serving.settings import MAX_REQUESTS, MAX_TOKENS

MAX_BYTES = 2**28
#: Column names, without case, spaces or underscores. They cover Azure's, BurstGPT's, Mooncake's and Vidur's traces.
TIME_MS = ("timestampms", "timems", "arrivalms", "arrivaltimems")
TIME = ("timestamp", "time", "seconds", "ats", "arrival", "arrivaltime", "arrivedat", "timestamps", "times", "datetime")
INPUT = (
    *("inputtokens", "inputlength", "prompttokens", "contexttokens", "requesttokens"),
    *("inputlen", "promptlen", "promptlength", "numprefilltokens"),
)
OUTPUT = (
    *("outputtokens", "outputlength", "completiontokens", "generatedtokens", "responsetokens"),
    *("outputlen", "numdecodetokens"),
)
NO_TIME = "it has no time. Name its column `timestamp`, in seconds or as a date, or `timestamp_ms`"
NAME_THE_UNIT = "Name the column `timestamp_s` for seconds, or `timestamp_ms` for milliseconds."
#: A thousand and more in one country, and about one in another.
AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
#: Seconds from 1970 to beyond the year 5000. A larger time counts something smaller.
MAX_SECONDS = 1e11
#: The years 2000 to 2100 as a spreadsheet counts them, in days, and a month of those.
SERIAL_DAYS = (36_526, 73_050)
MONTH = 31
#: Tokens for each of `hash_ids`. Mooncake's size comes first, since short prompts fit several.
BLOCK_SIZES = (512, 16, 32, 64, 128, 256, 1024, 2048, 4096, 8, 4, 2, 1)
#: Whole numbers this far apart on average are as likely to be milliseconds as seconds.
DOUBTFUL_GAP = 20


class Arrival(NamedTuple):
    #: In seconds, if the unit is plain.
    time: float
    input_tokens: float
    output_tokens: float
    hash_ids: list[str] | None
    #: As it was written, if it stands under `timestamp`, which Mooncake counts in milliseconds.
    stamp: str | None
    has_mooncake_names: bool


@dataclass(frozen=True)
class Trace:
    schedule: Schedule
    #: Of each request, the numbers of the blocks that open its prompt. Empty if the trace has none.
    blocks: list[list[int]]
    block_tokens: int


def read(path: Path) -> Trace:
    return _read(path, path.stat().st_mtime_ns, path.stat().st_size)


@lru_cache(maxsize=2)
def _read(path: Path, changed_ns: int, size: int) -> Trace:
    arrivals: list[Arrival] = []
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
    arrivals.sort(key=lambda arrival: arrival.time)
    schedule = np.array([arrival[:3] for arrival in arrivals])
    is_in_ms = _is_in_milliseconds(arrivals, path)
    if is_in_ms:
        schedule[:, 0] /= 1000
    first, last = schedule[0, 0], schedule[-1, 0]
    if max(-first, last) > MAX_SECONDS:
        raise InputError(f"{path}: {max(-first, last):.14g} is too large a time. {NAME_THE_UNIT}")
    if not is_in_ms and SERIAL_DAYS[0] < first < last < min(SERIAL_DAYS[1], first + MONTH):
        raise InputError(
            f"{path}: times such as {first:.10g} could be seconds, or dates that a spreadsheet saved as days. "
            "Format the column as dates, or count seconds from 0."
        )
    schedule[:, 0] -= first
    if not any(arrival.hash_ids for arrival in arrivals):
        return Trace(schedule, [], 0)
    numbers: dict[str, int] = {}
    blocks = [[numbers.setdefault(name, len(numbers)) for name in arrival.hash_ids or ()] for arrival in arrivals]
    block_tokens = _block_tokens(arrivals, path)
    schedule[:, 1] = [arrival.input_tokens or block_tokens * len(arrival.hash_ids or ()) for arrival in arrivals]
    if schedule[:, 1].max() > MAX_TOKENS:
        raise InputError(f"{path}: `hash_ids` make a prompt of over {MAX_TOKENS:,} tokens. Give its `input_length`.")
    return Trace(schedule, blocks, block_tokens)


def _is_in_milliseconds(arrivals: list[Arrival], path: Path) -> bool:
    """True for Mooncake's own layout: whole numbers under `timestamp`, with `hash_ids`. A near miss is refused."""
    span = arrivals[-1].time - arrivals[0].time
    if not all(arrival.stamp and arrival.time.is_integer() for arrival in arrivals):
        return False
    has_hashes = any(arrival.hash_ids is not None for arrival in arrivals)
    are_integers = all("." not in (arrival.stamp or "") for arrival in arrivals)
    if has_hashes and are_integers:
        return True
    is_sparse = span > DOUBTFUL_GAP * len(arrivals)
    if span and (has_hashes or (arrivals[0].has_mooncake_names and is_sparse)):
        raise InputError(
            f"{path}: `timestamp` spans {span:,.0f}, which could be seconds, or milliseconds as in Mooncake's traces. "
            f"{NAME_THE_UNIT}"
        )
    return False


def _block_tokens(arrivals: list[Arrival], path: Path) -> int:
    """Find the size at which each prompt has as many blocks as it has ids. The last, partial one may have none."""
    shapes = {(arrival.input_tokens, len(arrival.hash_ids or ())) for arrival in arrivals}
    shapes = {(tokens, ids) for tokens, ids in shapes if tokens and ids}
    for size in BLOCK_SIZES:
        if all(tokens // size <= ids <= math.ceil(tokens / size) for tokens, ids in shapes):
            return size
    # Some traces name only the blocks that are shared.
    size = BLOCK_SIZES[0]
    for tokens, ids in sorted(shapes):
        if ids > math.ceil(tokens / size):
            raise InputError(
                f"{path}: no size of block fits all its prompts, such as one of {tokens:,.0f} tokens with {ids:,} "
                f"`hash_ids`. Give one id for every {size} tokens, or leave them out."
            )
    return size


def _table(name: str, data: bytes) -> Iterator[tuple[str, dict[str, str]]]:
    lines = lines_of(data)
    header = find_header(lines, lambda found: _is_header(found, lines))
    if header:
        header.check_unique([header.column(names) for names in (TIME_MS + TIME, INPUT, OUTPUT)], name)
    first = header.index + 1 if header else 0
    for number, line in enumerate(lines[first:], first + 1):
        if not line.strip(" \t,;\xa0\r\n") or COMMENT.match(line):
            continue
        place = f"{name}, line {number}"
        if not header:
            yield place, {"time": _lone_time(line, place)}
            continue
        row = [cell.strip().strip('"') for cell in cells(line, header.delimiter)]
        if any(row[len(header.titles) :]):
            raise InputError(f"{place}: it has more fields than the header. Write numbers without commas.")
        if header.delimiter == ";":  # Semicolons separate where the comma is the decimal mark.
            row = [cell.replace(",", ".") for cell in row]
        if not header.is_repeated_by(row):
            yield place, dict(zip(header.titles, row, strict=False))


def _is_header(header: Header, lines: list[str]) -> bool:
    """True if it names a time, and neither is a comment nor has arrivals above it."""
    if header.column(TIME_MS + TIME) is None or any(line.lstrip()[:1].isdigit() for line in lines[: header.index]):
        return False
    return not COMMENT.match(lines[header.index]) or header.titles[0] == ""


def _lone_time(line: str, place: str) -> str:
    """Return the one value on a line of a file with no header."""
    row = [cell.strip().strip('"') for cell in re.split("[\t;,]", line.strip())]
    if any(cell[:1].isalpha() for cell in row):
        raise InputError(f"{place}: {NO_TIME}, and put that header first.")
    if len(row) > 1:  # A comma could as well be a decimal one.
        raise InputError(f"{place}: several columns need a header, such as timestamp,input_tokens.")
    return row[0]


def _arrival(record: dict[str, Any]) -> Arrival:
    fields = {plain(key): value for key, value in record.items() if value != ""}
    moment = first_of(fields, *TIME_MS, *TIME)
    if moment is None:
        raise ValueError(NO_TIME)
    text = str(moment).strip()
    in_ms = any(key in fields for key in TIME_MS)
    is_stamp = not in_ms and "timestamp" in fields and not math.isnan(_number(text))
    lengths = _length(first_of(fields, *INPUT)), _length(first_of(fields, *OUTPUT))
    hash_ids = _hash_ids(fields.get("hashids"))
    return Arrival(_seconds(text, in_ms), *lengths, hash_ids, text if is_stamp else None, "inputlength" in fields)


def _hash_ids(given: Any) -> list[str] | None:
    if given is None:
        return None
    if isinstance(given, str):  # A list that was saved in a table's cell.
        return re.findall(r"-?\w+", given)
    if not isinstance(given, list) or not all(isinstance(name, int | float | str) for name in given):
        raise ValueError("`hash_ids` is not a list of numbers, such as [0, 1, 2]")
    return [str(name).removesuffix(".0") for name in given]


def _seconds(text: str, in_ms: bool) -> float:
    if "," in text and AMBIGUOUS.fullmatch(text):
        raise ValueError(f"the comma in {text} is ambiguous. Write a decimal point, and no mark for thousands")
    seconds = _number(text) / (1000 if in_ms else 1)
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
