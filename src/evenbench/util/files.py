"""Write, hash and name files. A kill or a full disk leaves no file half written."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def folder_written_whole(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, whose content appears at `path` only if all goes well. `path` is new or empty."""
    path = Path(os.path.realpath(path))
    exists = path.is_dir()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".evenbench-", dir=path if exists else path.parent) as staging:
        content = Path(staging, "content")
        content.mkdir()
        yield content
        if exists:  # It stays, since it may be a shell's folder or a mount.
            for entry in sorted(content.iterdir(), key=Path.is_file):
                entry.rename(path / entry.name)
        else:
            content.rename(path)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def stamp_of(path: Path) -> tuple[int, int, int]:
    """Return what changes whenever a file is written, without reading it."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def short_hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def slug(name: str) -> str:
    """Reduce any name to one that is safe in a path. Different names may give the same."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:40] or "x"


def typed_path(name: str) -> Path:
    """Expand `~` as a shell does.

    `~name` stays as it is where there is no such user. `Path.expanduser` raises there.
    """
    return Path(os.path.expanduser(name))


def shell_path(path: Path) -> str:
    """Write a path as it would be typed here."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def size_of(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


def read_tail(path: Path, size: int = 16_384) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read().decode(errors="replace")
