"""A run on disk: plain files, each written once and atomically."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import filelock
from pydantic import BaseModel

from evenbench.errors import EvenbenchError, InputError
from evenbench.records import FORMAT
from evenbench.records.checks import CheckRound
from evenbench.records.plan import AddedBudget, Contender, Manifest
from evenbench.records.results import Results
from evenbench.records.setups import Setup
from evenbench.records.stored import DataHashes, Installed, StoredRun
from evenbench.records.trials import Trial
from evenbench.records.tuning import AddedVariant, Choice, HandOver
from evenbench.store.archive import unpacked
from evenbench.store.bucket import Bucket, TakenOverError
from evenbench.store.changes import CHANGES, keep_changes
from evenbench.store.destinations import STARTING, check_outside_runs, is_taken
from evenbench.store.listing import MANIFEST, RESULTS
from evenbench.store.user_files import keep_files
from evenbench.util.files import read_tail, shell_path, short_hash, slug, write_atomically
from evenbench.util.redaction import redactor

REPORT = "report.html"
ACCEPTANCE = "acceptance.html"
LOG_TAIL_BYTES = 3000
MAX_RECORD_BYTES = 2**28
RETRY_S = 60
#: Longer than `status` holds a run's lock to see whether it is running.
LOCK_WAIT_S = 0.2
Stored = TypeVar("Stored", bound=BaseModel)


class UnreadableRunError(InputError):
    def __init__(self, message: str, first_results: Results | None) -> None:
        super().__init__(message)
        #: What can still be shown of it.
        self.first_results = first_results


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.bucket = Bucket.at(path)
        #: As the user knows it, which for a zip file or a bucket is not where it is read.
        self.origin: Path = self.bucket.path if self.bucket else path.absolute()
        #: Messages about files that can't be read. The rest is still used.
        self.damage: list[str] = []
        self.path = unpacked(path, MANIFEST, self.damage) if path.is_file() else self.origin
        if self.bucket:
            self.path = self.bucket.pull(MANIFEST)
        self.manifest = self._read_manifest(self.origin if self.bucket else path)
        self._publish_at = 0.0
        self.reload()

    @classmethod
    def create(cls, manifest: Manifest, out: Path | None, earlier: Path | None = None) -> RunFolder:
        """Start a run. One that repeats an `earlier` one takes its uncommitted changes from there."""
        text = manifest.model_dump_json(indent=1)
        bucket = Bucket.at(out) if out else None
        if out and bucket:
            check_is_free(out)
        with _claimed(bucket.copy_for(text.encode()) if bucket else out, manifest.plan.name) as path:
            keep_files(manifest, path)
            keep_changes(manifest.plan, path, earlier)
            write_atomically(path / MANIFEST, text)
            if bucket:
                bucket.push(path)
        return cls(bucket.path if bucket else path)

    def reload(self) -> None:
        for added in self.read_all("budgets", AddedBudget)[-1:]:
            plan = self.manifest.plan
            plan.budgets_s, plan.budget_s, plan.rounds = added.budgets_s, sum(added.budgets_s.values()), None
            if added.counts_all_turns and plan.turns == "auto":
                plan.turns = "all"
        for variant in self.read_all("variants", AddedVariant):
            contenders = self.manifest.plan.comparisons[0].contenders
            if all(contender.name != variant.contender.name for contender in contenders):
                contenders.append(variant.contender)
        self.choice = next(reversed(self.read_all("choices", Choice)), None)
        self.trials = sorted(self.read_all("trials", Trial), key=lambda trial: trial.started)
        self.checks: dict[str, CheckRound] = {}
        for check in self.read_all("checks", CheckRound):
            self._take_check(check)

    def stored(self) -> StoredRun:
        logs = [trial.log for trial in self.trials if trial.failure and trial.log]
        return StoredRun(
            path=self.origin,
            manifest=self.manifest,
            complete=self.complete,
            trials=self.trials,
            checks=self.checks,
            setups=self.read_all("setups", Setup),
            environments={installed.name: installed for installed in self.read_all("environments", Installed)},
            data={hashes.name: hashes for hashes in self.read_all("data", DataHashes)},
            log_tails={log: read_tail(self.path / log, LOG_TAIL_BYTES) for log in logs if self.holds(log)},
            choice=self.choice,
            hand_over=next(reversed(self.read_all("handovers", HandOver)), None),
            damage=list(dict.fromkeys(self.damage)),
            folder=self.path,
        )

    def first_results(self) -> Results | None:
        """Return the verdicts as they were first computed."""
        try:
            return Results.model_validate_json((self.path / RESULTS).read_bytes())
        except (OSError, ValueError):
            return None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Lock the run, so that one process alone adds to it."""
        self.check_is_writable()
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=LOCK_WAIT_S)
        except filelock.Timeout:
            raise InputError(f"another evenbench is running {self.path}. Wait for it, or stop it.") from None
        try:
            if self.bucket:
                self.bucket.take_over()
                self.bucket.pull(MANIFEST)
            self.reload()
            (self.path / "logs").mkdir(exist_ok=True)
            yield
        finally:
            lock.release()

    def is_being_written(self) -> bool:
        try:
            with filelock.FileLock(self.path / ".lock").acquire(blocking=False):
                return False
        except filelock.Timeout:
            return True

    def check_is_writable(self) -> None:
        if self.path != self.origin and not self.bucket:
            raise InputError(f"{self.origin} is a zip file. Unpack it to go on with the run.")

    def publish(self) -> None:
        if self.bucket:
            self.bucket.push(self.path, is_final=True)

    def publish_if_possible(self) -> None:
        """Upload the new records, unless the bucket fails.

        That costs no trial: the records wait in the cache, and `publish` tries again at the end.
        """
        if self.bucket and time.monotonic() > self._publish_at:
            try:
                self.bucket.push(self.path)
            except TakenOverError:
                raise
            except EvenbenchError:
                self._publish_at = time.monotonic() + RETRY_S

    @property
    def quoted_path(self) -> str:
        return shell_path(self.origin)

    @property
    def complete(self) -> bool:
        return (self.path / RESULTS).exists()

    def scratch(self, comparison: str) -> Path:
        """Return the folder for tensors that a resumed run needs, until their comparison ends."""
        return self.path / "scratch" / slug(comparison)

    def add_trial(self, trial: Trial) -> None:
        trial = redactor.redacted(trial)
        write_atomically(self.path / "trials" / f"{trial.id}.json", trial.model_dump_json())
        self.trials.append(trial)
        self.publish_if_possible()

    def add_budget(self, added: AddedBudget) -> None:
        """Open the run again, for as many rounds as the new budget has room for."""
        self._append("budgets", added)
        (self.path / RESULTS).unlink(missing_ok=True)
        self.reload()

    def add_variant(self, contender: Contender) -> None:
        """Add a contender to a tune's one comparison."""
        self._append("variants", AddedVariant(contender=contender))
        self.manifest.plan.comparisons[0].contenders.append(contender)

    def add_choice(self, choice: Choice) -> None:
        self._append("choices", choice)
        self.choice = choice

    def add_hand_over(self, hand_over: HandOver) -> None:
        self._append("handovers", redactor.redacted(hand_over))

    def _append(self, section: str, record: BaseModel) -> None:
        number = len(list(self.path.glob(f"{section}/*.json")))
        write_atomically(self.path / section / f"{number:04}.json", record.model_dump_json(indent=1))

    def add_check(self, check: CheckRound) -> None:
        """Store a check round. A tune adds one for each variant, as sites and buckets copy a file only once."""
        later = f".{short_hash(*check.checks)[:6]}" if check.comparison in self.checks else ""
        path = self.path / "checks" / f"{slug(check.comparison)}{later}.json"
        write_atomically(path, check.model_dump_json(indent=1))
        self._take_check(check)

    def _take_check(self, check: CheckRound) -> None:
        earlier = self.checks[check.comparison].checks if check.comparison in self.checks else {}
        self.checks[check.comparison] = check.model_copy(update={"checks": earlier | check.checks})

    def add_setup(self, setup: Setup) -> None:
        path = self.path / "setups" / f"{file_name(setup.contender, setup.comparison)}.json"
        if not path.exists():
            write_atomically(path, setup.model_dump_json(indent=1))

    def finish(self, results: Results, pages: dict[str, str]) -> None:
        """Write the pages and, if the results are complete, mark the run so."""
        for name, page in pages.items():
            write_atomically(self.path / name, page)
        if results.complete:
            shutil.rmtree(self.path / "scratch", ignore_errors=True)
            write_atomically(self.path / RESULTS, results.model_dump_json(indent=1))
        self.publish()

    def lock_file(self, contender: str, family: str | None) -> Path:
        return self.path / "locks" / f"{file_name(contender, family)}.txt"

    def locks(self) -> list[Path]:
        return [path for path in sorted(self.path.glob("locks/*.txt")) if self.holds(f"locks/{path.name}")]

    def pin(self, section: str, name: str, family: str | None, facts: dict[str, Any]) -> None:
        """Record an environment or a data set, or make sure that it is still as recorded."""
        path = self.path / section / f"{file_name(name, family)}.json"
        text = json.dumps({"name": name, **facts}, indent=1, sort_keys=True)
        if not path.exists():
            write_atomically(path, text)
        elif path.read_text(encoding="utf-8") != text:
            raise InputError(
                f"the {section} of {name}: no longer as {path} records, so new trials would not match the old. "
                "Restore what changed, or start a new run."
            )

    def read_all(self, section: str, model: type[Stored]) -> list[Stored]:
        """Read the records in a subfolder. Those that can't be read are noted in `damage`."""
        folder = os.path.join(self.path, section)
        if not os.path.isdir(folder):
            return []
        records = []
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(".json") and not entry.name.startswith("."):
                try:
                    if not entry.is_file() or entry.stat().st_size > MAX_RECORD_BYTES:
                        raise ValueError
                    with open(entry, "rb", buffering=0) as file:
                        records.append(model.model_validate_json(file.read()))
                except (OSError, ValueError):
                    self.damage.append(f"{self.origin / section / entry.name} is damaged, and was left out.")
        return records

    def holds(self, name: str) -> bool:
        """Return whether this is a file inside the run, and no link that leads out of it.

        A run from elsewhere must not get another file of this machine into a report.
        """
        return os.path.isfile(self.path / name) and (self.path / name).resolve().is_relative_to(self.path.resolve())

    def _read_manifest(self, shown: Path) -> Manifest:
        problem = f"{shown / MANIFEST} is damaged. Restore it from a copy, or start a new run."
        if not os.path.isfile(self.path / MANIFEST):
            problem = f"{shown} is not a run: it has no {MANIFEST}. Give the folder that `run` printed."
            if os.path.isfile(self.path / STARTING):
                problem = f"{shown} was stopped before it began. Start it again, with the same --out."
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, RecursionError, IsADirectoryError):
            fields = json.loads((self.path / MANIFEST).read_bytes())
            if fields["format"] <= FORMAT:
                return Manifest.model_validate(fields)
            problem = f"{shown / MANIFEST} has format {fields['format']}, newer than {FORMAT}. Upgrade evenbench."
        raise UnreadableRunError(problem, self.first_results())


def check_is_free(out: Path) -> None:
    bucket = Bucket.at(out)
    names = bucket.names() if bucket else []
    out = bucket.path if bucket else out
    if MANIFEST in names or (out / MANIFEST).exists():
        raise InputError(f"{out} already holds a run. Go on with `evenbench resume`, or choose another --out.")
    if names or (is_taken(out) and not os.path.isfile(out / STARTING)):
        raise InputError(f"{out} exists and is not an empty folder. Choose another --out.")
    if not bucket:
        check_outside_runs(out)


@contextmanager
def _claimed(out: Path | None, name: str) -> Iterator[Path]:
    """Make a new run's folder, and lock it while its first files are written.

    Of two runs that want the same folder, the second waits, and then finds the first's manifest.
    """
    path = _make_folder(out, name)
    try:
        with filelock.FileLock(path / STARTING):
            if out:
                check_is_free(path)
            for made in ("files", CHANGES):
                shutil.rmtree(path / made, ignore_errors=True)
            (path / "logs").mkdir(exist_ok=True)
            try:
                yield path
            except BaseException:
                for made in ("files", CHANGES, "logs"):
                    shutil.rmtree(path / made, ignore_errors=True)
                raise
    finally:
        with suppress(OSError):
            (path / STARTING).unlink()


def _make_folder(out: Path | None, name: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{slug(name)}"
    for number in count(1):
        path = out or Path("runs", stem if number == 1 else f"{stem}-{number}")
        if out:
            check_is_free(out)
        try:
            path.mkdir(parents=True, exist_ok=bool(out))
            (path / STARTING).touch()
        except FileExistsError:
            if path.is_dir():
                continue
            raise InputError(f"cannot make {path}: a file is in the way. Choose another --out.") from None
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise InputError(f"cannot make {path}: {error.strerror}. Choose another --out.") from None
        break
    return path


def file_name(name: str, family: str | None) -> str:
    return f"{slug(name)}-{short_hash(name, family)[:6]}"
