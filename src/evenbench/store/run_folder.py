"""A run on disk: plain files, each written once and atomically."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import filelock
from pydantic import BaseModel

from evenbench.errors import InputError
from evenbench.files import shell_path, short_hash, slug, write_atomically
from evenbench.records import FORMAT
from evenbench.records.checks import CheckRound
from evenbench.records.plan import Manifest
from evenbench.records.results import Results
from evenbench.records.trials import Trial

MANIFEST = "run.json"
RESULTS = "results.json"
Stored = TypeVar("Stored", bound=BaseModel)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.manifest = _read_manifest(path)
        #: Messages about files that can't be read. The rest is still used.
        self.damage: list[str] = []
        self.reload()

    @classmethod
    def create(cls, manifest: Manifest, out: Path | None) -> RunFolder:
        path = _claim(out, manifest.plan.name)
        try:
            for name in manifest.plan.files:
                # One from outside the study's folder must not lead out of the run's.
                parts = ["_" if part == ".." else part for part in Path(name).parts]
                write_atomically(path.joinpath("files", *parts), Path(manifest.plan.folder, name).read_bytes())
            write_atomically(path / MANIFEST, manifest.model_dump_json(indent=1))
        except BaseException:
            for made in ("files", "logs"):
                shutil.rmtree(path / made, ignore_errors=True)
            raise
        return cls(path)

    def reload(self) -> None:
        self.damage = []
        self.trials = sorted(self._read_all("trials", Trial), key=lambda trial: trial.started)
        self.checks = {check.comparison: check for check in self._read_all("checks", CheckRound)}

    @contextmanager
    def writing(self) -> Iterator[None]:
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another evenbench is running {self.path}. Wait for it, or stop it.") from None
        try:
            self.reload()
            (self.path / "logs").mkdir(exist_ok=True)
            yield
        finally:
            lock.release()

    @property
    def quoted_path(self) -> str:
        return shell_path(self.path)

    @property
    def complete(self) -> bool:
        return (self.path / RESULTS).exists()

    def scratch(self, comparison: str) -> Path:
        """Tensors that a resumed run needs, until their comparison ends."""
        return self.path / "scratch" / slug(comparison)

    def add_trial(self, trial: Trial) -> None:
        write_atomically(self.path / "trials" / f"{trial.id}.json", trial.model_dump_json())
        self.trials.append(trial)

    def add_check(self, check: CheckRound) -> None:
        write_atomically(self.path / "checks" / f"{slug(check.comparison)}.json", check.model_dump_json(indent=1))
        self.checks[check.comparison] = check

    def finish(self, results: Results) -> None:
        shutil.rmtree(self.path / "scratch", ignore_errors=True)
        write_atomically(self.path / RESULTS, results.model_dump_json(indent=1))

    def lock_file(self, contender: str, family: str | None) -> Path:
        return self.path / "locks" / f"{_file_name(contender, family)}.txt"

    def pin(self, section: str, name: str, family: str | None, facts: dict[str, Any]) -> None:
        """Record an environment or a data set, or make sure that it is still as recorded."""
        path = self.path / section / f"{_file_name(name, family)}.json"
        text = json.dumps({"name": name, **facts}, indent=1, sort_keys=True)
        if not path.exists():
            write_atomically(path, text)
        elif path.read_text(encoding="utf-8") != text:
            raise InputError(
                f"{name} is no longer as {path} records it, so new trials would not match the old. "
                "Restore it, or start a new run."
            )

    def _read_all(self, section: str, model: type[Stored]) -> list[Stored]:
        records = []
        for path in sorted((self.path / section).glob("[!.]*.json")):
            try:
                records.append(model.model_validate_json(path.read_bytes()))
            except (OSError, ValueError):
                self.damage.append(f"{path} is damaged, and was left out.")
        return records


def check_is_free(out: Path) -> None:
    if (out / MANIFEST).exists():
        raise InputError(f"{out} already holds a run. Go on with `evenbench resume`, or choose another --out.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")


def _claim(out: Path | None, name: str) -> Path:
    """Make the folder. Of two runs that want the same one, only one can make its `logs`."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{slug(name)}"
    for number in count(1):
        path = out or Path("runs", stem if number == 1 else f"{stem}-{number}")
        if out:
            check_is_free(out)
        try:
            (path / "logs").mkdir(parents=True)
        except FileExistsError:
            if path.is_dir():
                continue
            raise InputError(f"cannot make {path}: a file is in the way. Choose another --out.") from None
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise InputError(f"cannot make {path}: {error.strerror}. Choose another --out.") from None
        break
    return path


def _file_name(name: str, family: str | None) -> str:
    return f"{slug(name)}-{short_hash(name, family)[:6]}"


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not os.path.isfile(path):
        raise InputError(f"{folder} is not a run: it has no {MANIFEST}. Give the folder that `run` printed.")
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{path} has format {fields['format']}, newer than {FORMAT}. Upgrade evenbench.")
        return Manifest.model_validate(fields)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged. Restore it from a copy, or start a new run.") from None
