"""A run in S3 or Google Cloud Storage. It is worked on in a copy in the cache, and its files never change."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath
from typing import Any

from evenbench.errors import EvenbenchError, InputError
from evenbench.store.archive import MAX_BYTES, MAX_FILES
from evenbench.store.listing import RESULTS, records_in
from evenbench.util import cache
from evenbench.util.files import sha256_of_bytes, short_hash, slug, write_atomically

URL = re.compile(r"(s3|gs):/+(.*)", re.I | re.S)
EXTRAS = {"s3": "s3", "gs": "gcs"}
FILES_AT_ONCE = 64
#: Names the command that may add to the run. A lock would outlive a machine that died, so the latest to start wins.
WRITER = ".writer"


class TakenOverError(EvenbenchError):
    """Another command now goes on with the run."""


class BucketPath(PosixPath):
    """Keeps the two slashes that a path would drop."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)


class Bucket:
    def __init__(self, scheme: str, key: str) -> None:
        self.path = BucketPath(f"{scheme}:/{key}")
        self._key = key.strip("/")
        self._known: set[str] = set()
        self._writer: bytes | None = None
        if "/" not in self._key or re.search(r"[*?\[\]]", key):
            raise InputError(
                f"{self.path} needs a bucket and a folder without *, ? or [], as in {scheme}://runs/today."
            )
        try:
            import fsspec

            with self._explained():
                self._files: Any = fsspec.filesystem(scheme, skip_instance_cache=True, use_listings_cache=False)
        except ImportError:
            raise InputError(
                f"{self.path} needs an extra. In evenbench's folder: pip install '.[{EXTRAS[scheme]}]'"
            ) from None

    @classmethod
    def at(cls, path: Path) -> Bucket | None:
        match = URL.fullmatch(str(path))
        return cls(match[1].lower(), match[2]) if match else None

    def names(self) -> list[str]:
        with self._explained():
            found = self._files.find(self._key, detail=True)
        if len(found) > MAX_FILES or sum(facts["size"] for facts in found.values()) > MAX_BYTES:
            raise InputError(f"{self.path} is over the limit of 4 GiB or {MAX_FILES:,} files. Name one run's folder.")
        names = [key.removeprefix(f"{self._key}/") for key in found if not key.endswith(("/", f"/{WRITER}"))]
        return sorted((name for name in names if not {"..", ""} & set(name.split("/"))), key=_copy_order)

    def copy_for(self, manifest: bytes) -> Path:
        """Return the folder of the run's copy in the cache.

        Its name depends on the manifest, so that another run which takes this one's place is not mixed with it.
        """
        key = short_hash(str(self.path), sha256_of_bytes(manifest))
        return cache.home() / "buckets" / f"{slug(self.path.name)}-{key}"

    def pull(self, manifest: str) -> Path:
        """Return the copy, brought up to date."""
        names = self.names()
        if manifest not in names:
            raise InputError(f"{self.path} is not a run: it has no {manifest}. Check the bucket and the folder.")
        with self._explained():
            folder = self.copy_for(self._files.cat_file(f"{self._key}/{manifest}"))
        wanted = [name for name in names if not (folder / name).exists()]
        for start in range(0, len(wanted), FILES_AT_ONCE):
            keys = {f"{self._key}/{name}": name for name in wanted[start : start + FILES_AT_ONCE]}
            with self._explained():
                contents = self._files.cat_ranges(list(keys), None, None, on_error="raise")
            for name, content in zip(keys.values(), contents, strict=True):
                write_atomically(folder / name, content)
        self._known = set(names)
        return folder

    def take_over(self) -> None:
        """Become the run's one writer. Any other stops before its next upload."""
        self._writer = uuid.uuid4().hex.encode()
        with self._explained():
            self._files.pipe_file(f"{self._key}/{WRITER}", self._writer)

    def push(self, folder: Path, is_final: bool = False) -> None:
        """Upload the new files. Only the pages and the results are written again, as when a run is resumed."""
        if self._writer:
            self._check_is_the_writer(folder)
        for name in sorted(records_in(folder), key=_copy_order):
            if name not in self._known or (is_final and name.endswith((".html", RESULTS))):
                with self._explained():
                    self._files.pipe_file(f"{self._key}/{name}", (folder / name).read_bytes())
                self._known.add(name)

    def _check_is_the_writer(self, folder: Path) -> None:
        with self._explained():
            writer = self._files.cat_file(f"{self._key}/{WRITER}")
        if writer == self._writer:
            return
        # The other one runs these trials again, and a later `resume` here must not add them twice.
        for name in records_in(folder):
            if name not in self._known and not name.startswith(("sites/", "launches/")):
                (folder / name).unlink()
        raise TakenOverError(f"another evenbench has resumed {self.path}, so this one stops.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ImportError:
            raise
        except Exception as error:  # The clients' errors share no base.
            message = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
            raise EvenbenchError(
                f"{self.path}: {message}. Check the bucket, your credentials and the network."
            ) from None


def _copy_order(name: str) -> tuple[bool, int]:
    """Sort results last, and a site's before the whole run's, since they mark a run complete."""
    return (True, -len(name)) if name.endswith(RESULTS) else (False, 0)
