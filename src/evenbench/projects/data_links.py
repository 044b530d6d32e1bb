"""Shows a checkout the user's data through links. A trial's writes are private, so none goes through them."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evenbench.projects.working_tree import data_in, is_built
from evenbench.util.files import write_atomically

#: Folders are made anew and their files linked, since scripts remove and walk folders, which a link does not allow.
#: Past so many entries, the folders that are left are linked whole.
MOST_LINKS = 20_000
MOST_SIBLINGS = 500
RECORD = "links.json"


def link_siblings(repository: Path, root: Path) -> None:
    """Let `../data` mean for the checkout what it means for the user's."""
    with suppress(OSError):
        siblings = list(repository.parent.iterdir())
        if len(siblings) <= MOST_SIBLINGS:
            for sibling in siblings:
                with suppress(FileExistsError):
                    (root.parent / sibling.name).symlink_to(sibling)


def link_data(repository: Path, root: Path, entry: Path) -> None:
    """Make the links match the data as it is now. `entry` keeps the list of them."""
    made = _made(entry)
    wanted = _wanted(repository, data_in(repository), root, made)
    _remove(root, [name for name, is_folder in made.items() if wanted.get(name) != is_folder])
    write_atomically(entry / RECORD, json.dumps(wanted))
    for name, is_folder in wanted.items():
        with suppress(FileExistsError, NotADirectoryError):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if is_folder:
                (root / name).mkdir()
            else:
                (root / name).symlink_to(repository / name)


def unlink_data(root: Path, entry: Path) -> None:
    _remove(root, list(_made(entry)))
    (entry / RECORD).unlink(missing_ok=True)


def _made(entry: Path) -> dict[str, bool]:
    return dict(json.loads((entry / RECORD).read_bytes())) if (entry / RECORD).exists() else {}


def _wanted(repository: Path, data: Iterable[Path], root: Path, made: dict[str, bool]) -> dict[str, bool]:
    """Name each link and folder, parents first, with True for a folder."""
    wanted: dict[str, bool] = {}
    waiting = deque(data)
    while waiting:
        path = waiting.popleft()
        name = os.path.relpath(path, repository)
        # What lay below a link would be made in the user's own folder.
        above = [str(parent) for parent in Path(name).parents[:-1]]
        if any(
            wanted.get(parent) is False or (parent not in made and (root / parent).is_symlink()) for parent in above
        ):
            continue
        is_committed = name not in made and os.path.lexists(root / name)
        if name in wanted or (is_committed and not path.is_dir()):
            continue
        entries = _entries(path, MOST_LINKS if is_committed else MOST_LINKS - len(wanted) - len(waiting))
        if not is_committed:
            wanted[name] = entries is not None
        waiting += [inner for inner in entries or () if not is_built(inner)]
    return wanted


def _entries(path: Path, room: int) -> list[Path] | None:
    """List a folder, or return None for what is to be linked."""
    if path.is_symlink() or not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
        return None
    names = os.listdir(path)
    return [path / name for name in names] if len(names) <= room else None


def _remove(root: Path, names: list[str]) -> None:
    real_root = os.path.realpath(root)
    for name in reversed(names):
        path = root / name
        if not path.parent.resolve().is_relative_to(real_root):
            continue
        if path.is_symlink():
            path.unlink()
        else:
            with suppress(OSError):
                path.rmdir()
