"""Where things lie on a site, and the archives in which they come and go."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
import uuid
from pathlib import Path
from typing import IO, Any, Iterable

STATE_BYTES = 8192
MAX_WORDS = 1200
#: The variable that carries a job's secrets, so that they stand in no file and no command line.
VARIABLES = "EVENBENCH_VARIABLES"


def home_of(given: str | None) -> Path:
    caches = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(given or os.environ.get("EVENBENCH_HOME") or caches + "/evenbench").expanduser().absolute()


def extract(stream: IO[bytes], target: Path) -> None:
    """Write an archive's plain files under `target`, each whole or not at all."""
    with tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content is None or member.name.startswith("/") or ".." in member.name.split("/"):
                raise ValueError(f"the archive holds {member.name!r}, which is no plain file inside it")
            path = target / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{uuid.uuid4().hex}.part")
            try:
                with partial.open("wb") as file:
                    shutil.copyfileobj(content, file)
                partial.replace(path)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    partial.unlink()


def unpack(stream: IO[bytes], home: Path, job: Path) -> None:
    """A shipment holds `parcels`, which are kept for later jobs, and the `job`'s own files."""
    (home / "parcels").mkdir(parents=True, exist_ok=True)
    job.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".arriving-", dir=str(job)) as scratch:
        extract(stream, Path(scratch))
        for parcel in Path(scratch).glob("parcels/*"):
            try:
                parcel.rename(home / "parcels" / parcel.name)
            except OSError:
                if not (home / "parcels" / parcel.name).exists():
                    raise
        for file in filter(Path.is_file, list(Path(scratch, "job").rglob("*"))):
            target = job / file.relative_to(Path(scratch, "job"))
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)


def pack(folder: Path, names: Iterable[str], stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=3, dereference=True) as archive:
        for name in names:
            archive.add(str(folder / name), name)


def write_state(job: Path, **state: str) -> None:
    """In place and at one size, so that it can still be written on a full disk."""
    fields = {key: text.encode(errors="replace")[:MAX_WORDS].decode(errors="ignore") for key, text in state.items()}
    descriptor = os.open(job / "state", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, json.dumps(fields).encode().ljust(STATE_BYTES))
    finally:
        os.close(descriptor)


def read_state(job: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((job / "state").read_bytes()))
    except (OSError, ValueError):
        return {}
