"""The tar archives in which a bundle goes to a site, and its records come back."""

from __future__ import annotations

import contextlib
import io
import shutil
import tarfile
import tempfile
import uuid
from pathlib import Path
from typing import IO, Iterable

from evenbench.remote.agent.layout import UPLOADS


def compress(folder: Path, names: Iterable[str]) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=3, dereference=True) as archive:
        for name in names:
            archive.add(str(folder / name), name)
    return stream.getvalue()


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


def unpack_bundle(stream: IO[bytes], home: Path, job: Path) -> None:
    """Put a bundle's cached uploads into `home`, for later jobs too, and its other files into `job`."""
    (home / UPLOADS).mkdir(parents=True, exist_ok=True)
    job.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".arriving-", dir=str(job)) as scratch:
        extract(stream, Path(scratch))
        for upload in Path(scratch, UPLOADS).glob("*"):
            try:
                upload.rename(home / UPLOADS / upload.name)
            except OSError:
                if not (home / UPLOADS / upload.name).exists():  # Another job may have brought it first.
                    raise
        for file in filter(Path.is_file, list(Path(scratch, "job").rglob("*"))):
            target = job / file.relative_to(Path(scratch, "job"))
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
