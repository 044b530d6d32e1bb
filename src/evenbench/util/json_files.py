"""Reads the records of a JSON Lines file or a JSON array, as people save them."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from evenbench.errors import InputError
from evenbench.util import archives
from evenbench.util.text import as_utf8

MAX_BYTES = 2**30
#: Blank lines and comments, before the first record.
PREAMBLE = re.compile(rb"(?:\s++|(?:#|//)[^\r\n]*+)*+")
SURROGATE = re.compile(r"\\u[dD]")


def contents(path: Path, limit: int = MAX_BYTES) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and its text as UTF-8."""
    too_large = InputError(f"{path} is over the limit of {limit >> 20:,} MiB. Give a part of it.")
    if path.is_file() and path.stat().st_size > limit:
        raise too_large
    for name, stream in archives.members(path):
        with archives.reading(name):
            data = stream.read(limit + 1)
        if len(data) > limit:
            raise too_large
        data = as_utf8(data, name)  # Rebound, so that only one copy is held.
        yield name, data


def is_json(data: bytes) -> bool:
    return data.startswith((b"{", b"["), _start(data))


def records(name: str, data: bytes) -> Iterator[tuple[str, Any]]:
    """Yield each record's place, and the record with its keys in lower case."""
    start = _start(data)
    if data.startswith(b"[", start):
        try:
            items: list[Any] = msgspec.json.decode(memoryview(data)[start:], type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not a whole JSON array ({error}). Is it cut short?") from None
        for number, item in enumerate(items, 1):
            place = f"{name}, item {number}"
            yield place, _parsed(bytes(item), place)
        return
    lines = io.BytesIO(data) if b"\n" in data else data.split(b"\r")
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith((b"#", b"//")):
            place = f"{name}, line {number}"
            yield place, _parsed(line, place)


def first_of(record: dict[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def loads(text: str) -> Any:
    """Parse JSON, with a question mark for each half of a surrogate pair.

    Scraped or streamed text has such halves, which can be neither sent nor stored.
    """
    value = json.loads(text, strict=False)
    if SURROGATE.search(text):
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def _start(data: bytes) -> int:
    preamble = PREAMBLE.match(data)
    return preamble.end() if preamble else 0


def _parsed(data: bytes, place: str) -> Any:
    try:
        record = loads(data.decode().strip().removesuffix(","))
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply, or a number is too long")
        raise InputError(f"{place}: not JSON ({cause}). Put one whole record on each line.") from None
    return {key.strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else record
