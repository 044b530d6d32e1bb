"""The cache of environments and data. An entry is whole or absent, whatever is killed and when."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from evenbench.util.files import typed_path, write_atomically
from evenbench.util.progress import Progress

READY = "evenbench.json"


def home() -> Path:
    chosen = os.environ.get("EVENBENCH_HOME")
    return typed_path(chosen).absolute() if chosen else platformdirs.user_cache_path("evenbench")


@dataclass(frozen=True)
class Entry:
    """A folder that counts only once its description is in it. That is written last and removed first."""

    namespace: str
    name: str

    @property
    def path(self) -> Path:
        return home() / self.namespace / self.name

    def description(self) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.path / READY).read_text(encoding="utf-8")))
        except (FileNotFoundError, ValueError):
            return None

    def ensure(self, build: Callable[[Path], dict[str, Any]], progress: Progress) -> dict[str, Any]:
        """Return the entry's description, after building it in place if nobody has."""
        description = self.description()
        if description is not None:
            return description
        with self.locked(progress):
            description = self.description()  # Another process may have built it while we waited.
            if description is not None:
                return description
            shutil.rmtree(self.path, ignore_errors=True)
            self.path.mkdir(parents=True)
            try:
                description = build(self.path)
                write_atomically(self.path / READY, json.dumps(description))
            except BaseException:
                shutil.rmtree(self.path, ignore_errors=True)
                raise
            return description

    def remove(self, progress: Progress) -> None:
        with self.locked(progress):
            (self.path / READY).unlink(missing_ok=True)
            shutil.rmtree(self.path, ignore_errors=True)

    @contextmanager
    def locked(self, progress: Progress) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path.with_name(f".{self.name}.lock"))
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            progress.line(f"Waiting for another evenbench, which is preparing {self.name}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def entries(namespace: str) -> list[Entry]:
    """List a namespace's entries, with the folders that a kill left unfinished."""
    return [Entry(namespace, path.name) for path in sorted((home() / namespace).glob("*")) if path.is_dir()]
