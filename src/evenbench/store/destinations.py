"""Recognise runs on disk, so that nothing which the user names for output replaces one of their records."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evenbench.errors import InputError
from evenbench.store.listing import MANIFEST, RESULTS

#: Lies in a folder, locked, until its manifest is written. What a kill leaves beside it is ours to replace.
STARTING = ".evenbench-starting"


def is_run(path: Path) -> bool:
    """True for a run's folder or zip file, also a damaged one, but not for another program's `run.json`."""
    if os.path.isfile(path):
        return _is_zipped_run(path)
    has_records = os.path.isfile(path / MANIFEST) or os.path.isfile(path / RESULTS)
    if os.path.isfile(path / STARTING) or (has_records and os.path.isdir(path / "trials")):
        return True
    if not os.path.isfile(path / MANIFEST):
        return False
    with suppress(PermissionError), (path / MANIFEST).open("rb") as file:
        return b'"evenbench":' in file.read(200)
    return False


def is_taken(path: Path) -> bool:
    """True for anything but an empty folder or a path that does not exist."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def check_outside_runs(path: Path) -> None:
    """Raise InputError if a new folder or file would lie inside a run."""
    for place in _places(path):
        if run := _run_around(place):
            raise InputError(f"{path} lies inside the run {run}. Name a place outside it.")


def check_output_file(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise InputError if writing this file would replace an input, or change any run's records.

    A new file may lie beside a run's records, and the `report.*` of a run among the `inputs` may be written again.
    """
    sources = [Path(os.path.realpath(source)) for source in inputs]
    for place in _places(path):
        if place in sources:
            raise InputError(f"{path} is an input of this command, and is never overwritten. Choose another.")
        if is_run(place):
            raise InputError(f"{path} holds a run, which is never overwritten. Choose another.")
        run = _run_around(place)
        if not run:
            continue
        is_at_top = Path(os.path.realpath(place.parent)) == run
        is_beside_records = is_at_top and bool(place.suffix) and place.name not in (MANIFEST, RESULTS)
        is_its_report = place.stem == "report" and any(map(run.is_relative_to, sources))
        if not is_beside_records or (os.path.lexists(place) and not is_its_report):
            raise InputError(f"{path} is part of the run {run}, whose files are never overwritten. Choose another.")


def check_chart_folder(folder: Path) -> None:
    """Raise InputError unless a write-up's charts can go into this folder, which may lie beside a run's records."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise InputError(f"{folder} is in the way of the charts' folder. Choose another name.")
    if is_run(folder):
        raise InputError(f"the charts would go into {folder}, which holds a run. Choose another name.")
    if folder.is_symlink():
        check_outside_runs(folder)


def _places(path: Path) -> list[Path]:
    """Return where a path leads, and where it and its folders lie if they are links."""
    typed = Path(os.path.abspath(path))
    return [Path(os.path.realpath(path)), Path(os.path.realpath(typed.parent), typed.name), typed]


def _run_around(place: Path) -> Path | None:
    run = next(filter(is_run, place.parents), None)
    return run and Path(os.path.realpath(run))


def _is_zipped_run(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.replace("\\", "/").rpartition("/")[2] == MANIFEST for name in archive.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False
