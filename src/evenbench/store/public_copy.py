"""Copy a finished run for publishing, without the names of the user's folders."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from evenbench.errors import InputError
from evenbench.records.plan import Plan
from evenbench.store.run_folder import ACCEPTANCE, MANIFEST, REPORT, RunFolder
from evenbench.store.user_files import map_text
from evenbench.util import cache
from evenbench.util.files import shell_path

#: What `report` never reads, but for the logs of failed trials.
BULKY = {"locks", "logs", "profiles"}
ANY_HOME = r"/(?:home|Users)/[^/\s\"':]+"


def pack(run: RunFolder, out: Path, small: bool) -> list[str]:
    """Write the copy as a folder, or as a zip file if `out` is named so.

    Return the files that had to be copied as they are, and name one of the user's folders.
    """
    if not run.complete:
        raise InputError(f"{run.quoted_path} is not finished. Go on with `evenbench resume`, and then pack it.")
    if os.path.lexists(out):
        raise InputError(f"{shell_path(out)} exists. Name a new folder or zip file.")
    if out.resolve().is_relative_to(run.path.resolve()):
        raise InputError(f"{shell_path(out)} lies inside the run. Name a place outside it.")
    parts = [run, *(RunFolder(path.parent) for path in sorted(run.path.glob(f"sites/*/{MANIFEST}")))]
    hide = _hider(parts)
    revealing = []
    is_zip = out.suffix.lower() == ".zip"
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".evenbench-", dir=out.parent) as staging:
        copy = Path(staging, out.stem if is_zip else out.name)
        for section, file in chain.from_iterable(_files(part, small) for part in parts):
            target = copy / file.relative_to(run.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            text = file.read_bytes().decode(errors="surrogateescape")
            if section in ("files", "locks", "profiles"):  # Hashed, or not ours to rewrite.
                if hide(text) != text:
                    revealing.append(str(file.relative_to(run.path)))
            else:
                text = _hidden_json(text, hide) if file.suffix == ".json" else hide(text)
            target.write_bytes(text.encode(errors="surrogateescape"))
        if is_zip:
            copy = Path(shutil.make_archive(f"{copy}.packed", "zip", staging, copy.name))
        copy.rename(out)
    return revealing


def _files(part: RunFolder, small: bool) -> Iterator[tuple[str, Path]]:
    failures = {trial.log for trial in part.trials if trial.failure}
    for file in sorted(part.path.rglob("*")):
        name = file.relative_to(part.path)
        section = name.parts[0]
        is_left_out = section in ("sites", "scratch", REPORT, ACCEPTANCE) or section.startswith(".")
        is_bulky = section in BULKY and name.as_posix() not in failures
        if not is_left_out and not (small and is_bulky) and part.holds(str(name)):
            yield section, file


def _data_paths(plan: Plan) -> Iterator[str]:
    """Yield the absolute paths of the user's data."""
    for comparison in plan.comparisons:
        if not comparison.use:
            continue
        for params in (comparison.params, *(contender.params for contender in comparison.contenders)):
            for value in map(params.get, comparison.path_keys):
                paths = value if isinstance(value, list) else [value]
                yield from (path for path in paths if isinstance(path, str) and os.path.isabs(path))


def _hider(parts: list[RunFolder]) -> Callable[[str], str]:
    """Return a function that replaces each of the user's folders in a text by a stand-in."""
    plans = [part.manifest.plan for part in parts]
    stand_ins = {os.path.dirname(path): "/data" for plan in plans for path in _data_paths(plan)}
    stand_ins |= {str(Path.home()): "/home/user", str(cache.home()): "/cache"}
    stand_ins |= {plan.folder: "/study" for plan in plans} | {str(parts[0].origin): "/run"}
    folders = [re.escape(folder) for folder in sorted(stand_ins, key=len, reverse=True) if folder.strip("/")]
    known = re.compile(rf"(?<![\w.-])(?:{'|'.join([*folders, ANY_HOME])})(?![\w-]|\.\w)")
    return lambda text: known.sub(lambda found: stand_ins.get(found[0], "/home/user"), text)


def _hidden_json(text: str, hide: Callable[[str], str]) -> str:
    """Hide the folders in parsed JSON, since it has several ways to write one path."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return hide(text)
    hidden = map_text(fields, hide)
    if hidden == fields:
        return text
    return json.dumps(hidden, indent=1 if "\n" in text else None)
