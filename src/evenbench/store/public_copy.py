"""Copy a finished run for publishing, without the names of the user and of their folders."""

from __future__ import annotations

import gzip
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from evenbench.errors import InputError
from evenbench.records.launches import Launch
from evenbench.records.tuning import RECOMMENDED
from evenbench.store.changes import CHANGES
from evenbench.store.destinations import check_outside_runs, is_run
from evenbench.store.listing import MANIFEST, RESULTS
from evenbench.store.private_names import StandIns
from evenbench.store.run_folder import MAX_RECORD_BYTES, RunFolder
from evenbench.store.user_files import copy_of
from evenbench.util.files import sha256_of, sha256_of_bytes, shell_path, short_hash
from evenbench.util.nested import map_text

#: What `report` never reads, but for the logs of failed trials.
BULKY = {"locks", "logs", "profiles"}
Hide = Callable[[str], str]


def pack(run: RunFolder, out: Path, small: bool, with_changes: bool = False, with_model: bool = False) -> list[str]:
    """Write the copy as a folder, or as a zip file if `out` is named so.

    Return the files that were left out, since they name one of the user's folders and are no text.
    """
    if not run.complete:
        raise InputError(f"{run.quoted_path} is not finished. Go on with `evenbench resume`, and then pack it.")
    if os.path.lexists(out):
        raise InputError(f"{shell_path(out)} exists. Name a new folder or zip file.")
    check_outside_runs(out)
    parts = [run, *(RunFolder(path.parent) for path in sorted(run.path.glob(f"sites/*/{MANIFEST}")))]
    trials = (trial for part in parts for trial in part.trials)
    stand_ins = StandIns([part.manifest.plan for part in parts], run.origin, trials)
    for launch in run.read_all("launches", Launch):
        if stand_ins.hide(launch.site) != launch.site:  # A job is named after its site.
            stand_ins.add({launch.name: f"evenbench-{short_hash(launch.name)}"})
    # The user's files come first, since the records hold their hashes.
    files = sorted((entry for part in parts for entry in _files(part, small)), key=lambda entry: entry[0] != "files")
    if not with_changes:
        untracked = {file for part in parts for file in _untracked_scripts(part)}
        files = [(section, file) for section, file in files if section != CHANGES and file not in untracked]
    if not with_model:
        files = [(section, file) for section, file in files if not _holds_model(run, section, file)]
    left_out = []
    is_zip = out.suffix.lower() == ".zip"
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".evenbench-", dir=out.parent) as staging:
        copy = Path(staging, out.stem if is_zip else out.name)
        for section, file in files:
            name = os.path.relpath(file.absolute(), run.path.absolute())
            content = _hidden(file, stand_ins.hide, is_record=section != "files" and file.suffix == ".json")
            if content is None:
                left_out.append(name)
                continue
            if section == "files":
                stand_ins.add({sha256_of(file): sha256_of_bytes(content)})
            target = copy / stand_ins.hide(name)
            if not target.resolve().is_relative_to(copy.resolve()):
                raise InputError(f"the run's file {name} leads out of the run. Get a sound copy of the run.")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        if is_zip:
            copy = Path(shutil.make_archive(f"{copy}.packed", "zip", staging, copy.name))
        copy.rename(out)
    return left_out


def _holds_model(run: RunFolder, section: str, file: Path) -> bool:
    runs_model = any(comparison.family == "inference" for comparison in run.manifest.plan.comparisons)
    # A model's function may read its weights and inputs from any of the study's `files`.
    return runs_model and (section == RECOMMENDED or (section == "files" and file.suffix != ".py"))


def _untracked_scripts(part: RunFolder) -> list[Path]:
    contenders = [contender for contender in part.manifest.plan.contenders if contender.source]
    return [copy_of(name, part.path) for contender in contenders for name in contender.files]


def _files(part: RunFolder, small: bool) -> Iterator[tuple[str, Path]]:
    """Yield each record with its section. Reports, and whatever else was put beside the records, stay behind."""
    failures = {trial.log for trial in part.trials if trial.failure}
    inner_runs = [path.parent for path in part.path.glob(f"*/**/{MANIFEST}") if is_run(path.parent)]
    for file in sorted(part.path.rglob("*")):
        name = file.relative_to(part.path)
        section = name.parts[0]
        is_record = len(name.parts) > 1 or section in (MANIFEST, RESULTS)
        is_left_out = section in ("sites", "scratch") or section.startswith(".") or section.endswith("-charts")
        is_left_out |= section != "files" and any(map(file.is_relative_to, inner_runs))
        is_bulky = section in BULKY and name.as_posix() not in failures
        if is_record and not is_left_out and not (small and is_bulky) and part.holds(str(name)):
            yield section, file


def _hidden(file: Path, hide: Hide, is_record: bool) -> bytes | None:
    """Return a file's content with the stand-ins, or None if it can't be given those."""
    stored = file.read_bytes()
    is_compressed = stored.startswith(b"\x1f\x8b")
    content = _decompressed(file) if is_compressed else stored
    if content is None:
        return None
    text = content.decode(errors="surrogateescape")
    hidden = _hidden_json(text, hide) if is_record else hide(text)
    if hidden == text:
        return stored
    if "\0" in text and ".log" not in file.suffixes:
        return None
    content = hidden.encode(errors="surrogateescape")
    return gzip.compress(content) if is_compressed else content


def _decompressed(file: Path) -> bytes | None:
    try:
        with gzip.open(file) as stream:
            content = stream.read(MAX_RECORD_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None
    return content if len(content) <= MAX_RECORD_BYTES else None


def _hidden_json(text: str, hide: Hide) -> str:
    """Hide the folders in parsed JSON, since it has several ways to write one path."""
    try:
        fields = json.loads(text)
        hidden = map_text(fields, hide, with_keys=True)
    except (ValueError, RecursionError):
        return hide(text)
    if hidden == fields:
        return text
    return json.dumps(hidden, indent=1 if "\n" in text else None)
