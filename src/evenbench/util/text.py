"""Turns the bytes of users' files into text. chardet names the encoding."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable
from contextlib import suppress

from evenbench.errors import InputError

#: cp1252 is what Excel and Notepad save. With more code pages to choose from, short texts would be misread.
FILE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
#: A stream is judged by its start, where a stray byte in UTF-8 would pass for a code page.
STREAM_ENCODINGS = ("utf-16", "utf-8", "utf-8-sig")
STREAM_HEAD_BYTES = 64
PIECE_CHARACTERS = 2**20
#: As PowerShell and Notepad may save a file.
UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def decode(data: bytes, name: str) -> str:
    """Return a whole file's text, with every kind of line end as a newline."""
    return io.TextIOWrapper(io.BytesIO(as_utf8(data, name)), "utf-8").read()


def as_utf8(data: bytes, name: str) -> bytes:
    """Return a whole file as valid UTF-8 without a BOM."""
    text = io.TextIOWrapper(io.BytesIO(data), _encoding_of(data, FILE_ENCODINGS), newline="")
    utf8 = io.BytesIO()
    try:
        # In pieces, since one emoji makes a string take four bytes for every character.
        while piece := text.read(PIECE_CHARACTERS):
            utf8.write(piece.encode())
    except UnicodeError:
        raise InputError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252, or it is cut short. Save it as UTF-8."
        ) from None
    return utf8.getvalue()


def as_text(stream: io.BufferedReader, errors: str = "replace") -> io.TextIOWrapper:
    """Decode a stream of any size as it is read, with every kind of line end as a newline.

    Its invalid bytes are handled as `errors` says, since a few must not cost the rest.
    """
    return io.TextIOWrapper(stream, _stream_encoding(stream), errors)


def is_utf16(stream: io.BufferedReader) -> bool:
    return _stream_encoding(stream) == "utf-16"


def _stream_encoding(stream: io.BufferedReader) -> str:
    return _encoding_of(stream.peek()[:STREAM_HEAD_BYTES], STREAM_ENCODINGS)


def _encoding_of(data: bytes, candidates: tuple[str, ...]) -> str:
    """Name the encoding among the candidates, of which the last is taken if nothing speaks for another."""
    import chardet  # Not above, since the load generator's workers import this module and decode no file.

    found = chardet.detect(
        data,
        include_encodings=candidates,
        max_bytes=len(data) + 1,
        no_match_encoding=candidates[-1],
        compat_names=False,
    )
    # chardet names none for ASCII with control characters, such as a terminal's colours.
    return found["encoding"] or "utf-8-sig"


def with_text_changed(content: bytes, change: Callable[[str], str]) -> bytes:
    """Change a text file's content, and leave a binary file's as it is."""
    if encoding := UTF_16.get(content[:2]):
        with suppress(UnicodeError):
            return change(content.decode(encoding)).encode(encoding)
    if b"\0" in content[:1024]:
        return content
    return change(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
