"""Proves, from what its processes imported, that a contender ran its own version of a project."""

from __future__ import annotations

import filecmp
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from evenbench.errors import EvenbenchError, InputError
from evenbench.projects.checkouts import Checkout
from evenbench.projects.git import common_folder, git, top_of
from evenbench.projects.metadata import Project
from evenbench.records.sources import Imports
from evenbench.util.shell_words import simple_commands


class OwnCode:
    """Watches one trial. Its methods raise InputError, since no figure of such a study would mean anything."""

    def __init__(self, name: str, command: str, checkout: Checkout | None) -> None:
        self._name = name
        self._command = command
        self._checkout = checkout
        self._has_reported = False
        #: The modules that came from its checkout.
        self.modules: set[str] = set()

    def note(self, imports: Imports) -> None:
        self._has_reported = True
        places = {name: Path(os.path.realpath(file)) for name, file in imports.modules.items()}
        if self._checkout:
            self._check_version(self._checkout, places, imports)
        elif imports.script:
            places |= {name: Path(os.path.realpath(folder)) for name, folder in imports.copies.items() if folder}
            self._check_script(Path(os.path.realpath(imports.script)), places)

    def conclude(self) -> None:
        """Refuse a version of which nothing ran, as it would pass for the same as any other."""
        checkout = self._checkout
        if not checkout or not self._has_reported or self.modules:
            return
        words = [word.text.rpartition("=")[2] for words in simple_commands(self._command) for word in words]
        paths = [Path(os.path.normpath(checkout.cwd / word)) for word in words if word]
        if not any(path.is_relative_to(checkout.root) and os.path.exists(path) for path in paths):
            raise InputError(
                f"{self._name} imported nothing of {checkout.source.repository}, and its command names no file there, "
                "so its version can't matter. Give a command that runs the project's code."
            )

    def _check_version(self, checkout: Checkout, places: dict[str, Path], imports: Imports) -> None:
        repository = Path(checkout.source.repository)
        advice = "Leave out --python or `python:`, so that each version is installed, and use relative paths."
        if imports.script:
            places = {"its script": Path(os.path.realpath(imports.script)), **places}
        for name, place in places.items():
            if place.is_relative_to(checkout.root.parent) or (
                checkout.installed and checkout.installed in place.parents
            ):
                self.modules.add(name)
            elif place.is_relative_to(repository):
                is_shared = os.path.realpath(checkout.root / place.relative_to(repository)) == str(place)
                if not is_shared:
                    raise self._foreign(checkout, name, place, advice)
            elif _are_versions_of_one_project(checkout.project, place):
                raise self._foreign(checkout, name, place, advice)
        for name, folder in imports.copies.items():
            if not folder or _differs_in(checkout, Path(os.path.realpath(folder))):
                raise self._foreign(checkout, name, "a copy that is installed in its environment", advice)

    def _foreign(self, checkout: Checkout, name: str, place: Path | str, advice: str) -> InputError:
        return InputError(f"{self._name} is to run {checkout.source.described}, but took {name} from {place}. {advice}")

    def _check_script(self, script: Path, places: dict[str, Path]) -> None:
        for name, place in places.items():
            if _are_versions_of_one_project(script.parent, place):
                raise InputError(
                    f"{self._name} runs {script}, but imports {name} from another checkout of that project: {place}. "
                    "Give each contender its own version with `ref:` or `project:`, or use `evenbench diff`."
                )


def _differs_in(checkout: Checkout, folder: Path) -> bool:
    """True for a folder of the user's checkout, unless this version has just the same files there."""
    if not folder.is_relative_to(checkout.source.repository):
        return False
    here = checkout.root / folder.relative_to(checkout.source.repository)
    names = [path.relative_to(here) for path in here.rglob("*") if path.is_file() and ".git" not in path.parts]
    return any(filecmp.cmpfiles(here, folder, list(map(str, names)), shallow=False)[1:])


def _are_versions_of_one_project(folder: Path, place: Path) -> bool:
    other = place if place.is_dir() else place.parent
    ours, theirs = top_of(folder), top_of(other)
    if ours and theirs and ours != theirs and _history_of(ours) & _history_of(theirs):
        return True
    (first, name), (second, other_name) = _named_project(folder), _named_project(other)
    return first != second and name is not None and name == other_name


@cache
def _history_of(repository: Path) -> frozenset[str]:
    """Return what its worktrees and its clones share."""
    with suppress(EvenbenchError):
        roots = git(repository, "rev-list", "--max-parents=0", "HEAD").split()
        return frozenset([str(common_folder(repository)), *roots])
    return frozenset()


def _named_project(folder: Path) -> tuple[Path, str | None]:
    for above in (folder, *folder.parents):
        with suppress(EvenbenchError, OSError):
            if name := Project(above).name:
                return above, name
        if os.path.exists(above / ".git"):
            break
    return folder, None
