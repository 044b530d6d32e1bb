"""Open a run that was zipped."""

from __future__ import annotations

import atexit
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from evenbench.errors import InputError

MAX_BYTES = 4 * 2**30
MAX_FILES = 250_000


def unpacked(path: Path, manifest: str, damage: list[str]) -> Path:
    """Extract the zip file into a folder that lasts as long as this process, and return the run in it."""
    target = Path(tempfile.mkdtemp(prefix="evenbench-"))
    atexit.register(shutil.rmtree, target, ignore_errors=True)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_BYTES:
                raise InputError(f"{path} is over the limit of 4 GiB or {MAX_FILES:,} files. Unpack it yourself.")
            for member in members:
                member.filename = member.filename.replace("\\", "/")  # As some Windows tools write them.
                try:
                    archive.extract(member, target)  # It makes no links, and drops `..` from names.
                except (zipfile.BadZipFile, zlib.error, EOFError):
                    damage.append(f"{path}: {member.filename} is damaged.")
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{path} is neither a run's folder nor a readable zip file of one ({error}).") from None
    found = sorted(target.rglob(manifest), key=lambda file: len(file.parts))
    has_several = len(found) > 1 and not found[1].is_relative_to(found[0].parent)
    if not found or has_several:
        raise InputError(f"{path} holds {'several runs' if found else 'no run'}. Zip one run's folder.")
    return found[0].parent
