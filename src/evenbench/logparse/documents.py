"""Files of whole JSON documents: the Trainer's state, and load generators' results."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from evenbench.errors import InputError
from evenbench.logparse.lines import JSON
from evenbench.logparse.serving_reports import REPORT_KEYS
from evenbench.util.text import decode

MAX_DOCUMENT_BYTES = 2**27
NOT_BLANK = re.compile(r"\S")


def begins_documents(block: bytes) -> bool:
    is_json = re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", block) is not None
    return is_json and any(key in block for key in (b'"log_history"', *REPORT_KEYS))


def documents_in(blocks: Iterable[bytes], name: str) -> Iterator[Any]:
    """Yield each document of a file, or each item of one that is a list."""
    data = bytearray()
    for block in blocks:
        data += block
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"{name} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for JSON. Leave its details out."
            )
    text = decode(bytes(data), name).strip()
    position = 0
    while position < len(text):
        try:
            document, end = JSON.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if position and "\n" not in text[position:] and not data.endswith(b"}\n"):
                return  # A last line that is still being written.
            raise InputError(f"{name}, line {error.lineno}: not JSON ({error.msg}). Is it cut short?") from None
        except RecursionError:
            raise InputError(f"{name} is nested hundreds of levels deep, which no log is. Check the file.") from None
        following = NOT_BLANK.search(text, end)
        position = following.start() if following else len(text)
        yield from document if isinstance(document, list) else [document]
