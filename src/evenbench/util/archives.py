"""Opens plain and compressed files, folders and zip files alike, going by their content and never by their names."""

from __future__ import annotations

import bz2
import errno
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evenbench.errors import InputError

BUFFER_BYTES = 1 << 20
MAX_NESTING = 2
DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\0",): lzma.open,
}


def members(path: Path) -> Iterator[tuple[str, io.BufferedReader]]:
    """Yield the name and content of a file, or of each file in a folder or a zip file. Read them in `reading`."""
    for file in files_in(path):
        with reading(str(file)), file.open("rb") as stream:
            yield from _decompressed(str(file), stream, 0)


def files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if _is_visible(file.relative_to(path)) and file.is_file())


@contextmanager
def reading(name: str, place: Callable[[], str] = str) -> Iterator[None]:
    """Turn the errors of a missing or damaged file into an InputError. `place` says how far reading got."""
    try:
        yield
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot read {name}: {error.strerror}. Check the path.") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # That is a seek to where a zip file points.
            raise
        raise InputError(f"{name}{place()}: it is cut short or damaged ({error}). Get it again.") from None


def _decompressed(name: str, raw: Any, depth: int) -> Iterator[tuple[str, io.BufferedReader]]:
    stream = io.BufferedReader(raw, BUFFER_BYTES)
    head = stream.peek()
    decompress = next((opener for magic, opener in DECOMPRESSORS.items() if head.startswith(magic)), None)
    is_zip = head.startswith(b"PK\x03\x04")
    if (decompress or is_zip) and depth == MAX_NESTING:
        raise InputError(f"{name} is compressed more than {MAX_NESTING} times over. Unpack it first.")
    if decompress:
        yield from _decompressed(name, decompress(stream), depth + 1)
    elif is_zip:
        try:
            with zipfile.ZipFile(stream) as archive:
                for member in sorted(archive.infolist(), key=lambda entry: entry.filename):
                    if not member.filename.endswith("/") and _is_visible(Path(member.filename)):
                        yield from _decompressed(f"{name}/{member.filename}", archive.open(member), depth + 1)
        except (RuntimeError, ValueError) as error:  # Encrypted, or compressed in a rare way.
            raise InputError(f"{name} can't be unpacked ({error}). Unpack it first.") from None
    elif head[257:262] == b"ustar" and b"\0" in head[:100]:
        raise InputError(f"{name} is a tar archive. Unpack it first.")
    else:
        yield name, stream


def _is_visible(relative: Path) -> bool:
    return not any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)
