"""A copy of a finished run to hand on, which does not say where anything lay."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from evenbench.errors import InputError
from evenbench.store.run_folder import ACCEPTANCE, MANIFEST, REPORT, RunFolder
from evenbench.store.user_files import map_text
from evenbench.util import cache
from evenbench.util.files import shell_path

#: What `report` never reads, but for the logs of failed trials.
BULKY = {"locks", "logs", "profiles"}
ANY_HOME = r"/(?:home|Users)/[^/\s\"':]+"


def pack(run: RunFolder, out: Path, small: bool) -> list[str]:
    """Write a folder, or a zip file if `out` is named so. Return the files, copied as they are, that name a folder."""
    if not run.complete:
        raise InputError(f"{run.quoted_path} is not finished. Go on with `evenbench resume`, and then pack it.")
    if os.path.lexists(out):
        raise InputError(f"{shell_path(out)} exists. Name a new folder or zip file.")
    if out.resolve().is_relative_to(run.path.resolve()):
        raise InputError(f"{shell_path(out)} lies inside the run. Name a place outside it.")
    parts = [run, *(RunFolder(path.parent) for path in sorted(run.path.glob(f"sites/*/{MANIFEST}")))]
    hide, telling = _hider(parts), []
    is_zip = out.suffix.lower() == ".zip"
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".evenbench-", dir=out.parent) as staging:
        copy = Path(staging, out.stem if is_zip else out.name)
        for section, file in (found for part in parts for found in _files(part, small)):
            target = copy / file.relative_to(run.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            text = file.read_bytes().decode(errors="surrogateescape")
            if section in ("files", "locks", "profiles"):  # Hashed, or not ours to rewrite.
                telling += [str(file.relative_to(run.path))] * (hide(text) != text)
            else:
                text = _hidden_json(text, hide) if file.suffix == ".json" else hide(text)
            target.write_bytes(text.encode(errors="surrogateescape"))
        if is_zip:
            copy = Path(shutil.make_archive(f"{copy}.packed", "zip", staging, copy.name))
        copy.rename(out)
    return telling


def _files(part: RunFolder, small: bool) -> Iterator[tuple[str, Path]]:
    failures = {trial.log for trial in part.trials if trial.failure}
    for file in sorted(part.path.rglob("*")):
        name = file.relative_to(part.path)
        section = name.parts[0]
        is_left_out = section in ("sites", "scratch", REPORT, ACCEPTANCE) or section.startswith(".")
        is_bulky = section in BULKY and name.as_posix() not in failures
        if not is_left_out and not (small and is_bulky) and part.holds(str(name)):
            yield section, file


def _hider(parts: list[RunFolder]) -> Callable[[str], str]:
    plans = [part.manifest.plan for part in parts]
    data = (
        path
        for comparison in (one for plan in plans for one in plan.comparisons if one.use)
        for params in (comparison.params, *(contender.params for contender in comparison.contenders))
        for value in map(params.get, comparison.path_keys)
        for path in (value if isinstance(value, list) else [value])
        if isinstance(path, str) and os.path.isabs(path)
    )
    stand_ins = {os.path.dirname(path): "/data" for path in data}
    stand_ins |= {str(Path.home()): "/home/user", str(cache.home()): "/cache"}
    stand_ins |= {plan.folder: "/study" for plan in plans} | {str(parts[0].origin): "/run"}
    folders = [re.escape(folder) for folder in sorted(stand_ins, key=len, reverse=True) if folder.strip("/")]
    known = re.compile(rf"(?<![\w.-])(?:{'|'.join([*folders, ANY_HOME])})(?![\w-]|\.\w)")
    return lambda text: known.sub(lambda found: stand_ins.get(found[0], "/home/user"), text)


def _hidden_json(text: str, hide: Callable[[str], str]) -> str:
    """Through the parser, since JSON has several ways to write one path."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return hide(text)
    hidden = map_text(fields, hide)
    return text if hidden == fields else json.dumps(hidden, indent=1 if "\n" in text else None)
