"""Finds the few lines that matter in a large log, without splitting it into lines."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime

from evenbench.util.text import as_text, is_utf16

BLOCK_BYTES = 2**22
NUMBER = rb"(\d+(?:,\d{3})*(?:\.\d*)?(?:[eE][-+]?\d{1,2})?)"
COLOUR = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")
DATE = re.compile(rb"20\d\d-?\d\d-?\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?")
#: As Abseil's logging writes it.
YEARLESS = re.compile(rb"\b[IWE](\d{4} \d\d:\d\d:\d\d\.\d+)")
CLOCKS = re.compile(rb"\d+:\d\d:\d\d[.,\d]*")
LONGEST_PREFIX = 2000
#: Above any count, time or rate. A larger number is damage, and would overflow in a product.
LARGEST = 1e15


def blocks(stream: io.BufferedReader) -> Iterator[bytes]:
    """Yield a log in large blocks of UTF-8, each of which ends with a line or with a progress bar's frame."""
    text = as_text(stream) if is_utf16(stream) else None

    def read() -> bytes:
        # UTF-8 is searched as it is, since decoding it would take longer than the search.
        return text.read(BLOCK_BYTES).encode() if text else stream.read(BLOCK_BYTES)

    rest = b""
    while data := read():
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 or len(data)
        yield rest + data[:end]
        rest = data[end:]
    if rest:
        yield rest


def prefix_of(block: bytes, position: int) -> bytes:
    """Return what stands before a position on its line."""
    earliest = max(0, position - LONGEST_PREFIX)
    start = block.rfind(b"\n", earliest, position) + 1 or earliest
    return block[start:position].rpartition(b"\r")[2]


def date_in(text: bytes) -> float:
    """Return the last date in a text, in seconds, or NaN.

    The program's own date follows a collector's, and is the more exact.
    """
    try:
        dates = DATE.findall(text) or [b"2000%b" % date for date in YEARLESS.findall(text)]
        return datetime.fromisoformat(dates[-1].decode()).replace(tzinfo=UTC).timestamp()
    except (IndexError, ValueError):
        return math.nan


def number(pattern: re.Pattern[bytes], text: bytes) -> float:
    found = pattern.search(text)
    return plausible(found[1].replace(b",", b"")) if found else math.nan


def plausible(text: str | bytes) -> float:
    value = float(text)
    return value if abs(value) < LARGEST else math.nan


#: Reads a number that is not plausible as NaN.
JSON = json.JSONDecoder(
    parse_float=plausible, parse_constant=plausible, parse_int=lambda text: int(text) if len(text) <= 15 else math.nan
)
