"""A version of the user's project as a folder in the cache, which equal versions share."""

from __future__ import annotations

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.errors import InputError
from evenbench.projects import data_links
from evenbench.projects.commits import write_commit
from evenbench.projects.metadata import Project
from evenbench.records.plan import Contender
from evenbench.records.sources import ChangedFile, Source
from evenbench.store.changes import content_of
from evenbench.util import cache
from evenbench.util.files import sha256_of_bytes, short_hash
from evenbench.util.progress import Progress
from evenbench.util.shell_words import Word, simple_commands

CACHE_NAMESPACE = "checkouts"


@dataclass
class Checkout:
    source: Source
    entry: cache.Entry
    #: The study's folder, and the contender's files there that git does not track.
    study: Path
    files: list[str]
    #: The folder into which the project itself is installed, once it is.
    installed: Path | None = None

    @property
    def root(self) -> Path:
        return Path(os.path.realpath(self.entry.path)) / "tree" / (Path(self.source.repository).name or "project")

    @property
    def project(self) -> Path:
        return self.root / self.source.project

    @property
    def packages(self) -> list[Project]:
        """The project and those around it, as far as they can be built. The nearest comes first."""
        folders = (folder for folder in (self.project, *self.project.parents) if folder.is_relative_to(self.root))
        return [project for project in map(Project, folders) if project.is_buildable]

    @property
    def cwd(self) -> Path:
        return self.study if self.source.workdir is None else self.root / self.source.workdir

    @property
    def has_repository(self) -> bool:
        return not self.source.archive and os.path.exists(Path(self.source.repository, ".git"))

    def link_data(self, progress: Progress) -> None:
        if self.has_repository:
            with self.entry.locked(progress):
                data_links.link_data(Path(self.source.repository), self.root, self.entry.path)

    def command_here(self, command: str) -> str:
        """Point a command's paths into the user's checkout at this one, and keep those outside it as they were."""
        words = [word for words in simple_commands(command) for word in words if word.text and not word.expansions]
        for word in reversed(words):
            option, equals, path = word.text.rpartition("=")
            if moved := self._path_here(path):
                command = _with_word(command, word, f"{option and shlex.quote(option)}{equals}{shlex.quote(moved)}")
        return command

    def _path_here(self, path: str) -> str | None:
        if not os.path.isabs(path):
            is_outside = os.path.normpath(path) in self.files and not self.inside(os.path.normpath(path))
            return os.path.normpath(self.study / path) if is_outside and self.source.workdir is not None else None
        if not Path(path).is_relative_to(self.source.repository):
            return None
        here = self.root / Path(path).relative_to(self.source.repository)
        return str(here) if os.path.lexists(here) else None

    def inside(self, name: str) -> Path | None:
        """Return where one of the study's files belongs in it, if it does."""
        path = Path(os.path.normpath(self.cwd / name))
        return path if self.source.workdir is not None and path.is_relative_to(self.root) else None


def checkout_for(contender: Contender, study: Path, run: Path | None, progress: Progress) -> Checkout:
    """Check out a contender's version. Its uncommitted changes are those that the run keeps."""
    source = contender.source
    assert source
    changes = [(change, content_of(change, source, run)) for change in source.changes]
    files = {name: (study / name).read_bytes() for name in contender.files}
    digests = [(change.path, str(change.kind), sha256_of_bytes(content)) for change, content in changes]
    digests += [(name, source.workdir or "", sha256_of_bytes(content)) for name, content in files.items()]
    # A build leaves files in its checkout, which suit only the environment that it was made in.
    built_for = (contender.python, contender.image, contender.use, contender.packages)
    key = short_hash(source.repository, source.commit, source.submodules, digests, built_for)
    entry = cache.Entry(CACHE_NAMESPACE, f"{source.commit[:10]}-{key}")
    checkout = Checkout(source, entry, study, contender.files)

    def build(_: Path) -> dict[str, Any]:
        progress.status(f"Checking out {source.described}")
        write_commit(source, checkout.root, progress)
        for change, content in sorted(changes, key=lambda pair: pair[0].kind != "removed"):
            _apply(change, content, checkout.root)
        for name, content in files.items():
            place = checkout.inside(name)
            if place and not os.path.lexists(place):
                _apply(ChangedFile(path=str(place), kind="program", stored_as=""), content, checkout.root)
        return {"repository": source.repository, "commit": source.commit, "changes": len(changes)}

    entry.ensure(build, progress)
    if checkout.has_repository:
        data_links.link_siblings(Path(source.repository), checkout.root)
    return checkout


def _apply(change: ChangedFile, content: bytes, root: Path) -> None:
    path = root / change.path
    if not path.parent.resolve().is_relative_to(root) or path.name == ".." or ".git" in path.relative_to(root).parts:
        raise InputError(f"the changed file {change.path} leads out of its checkout. Commit it, and try again.")
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
    if change.kind == "removed":
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if change.kind == "link":
        path.symlink_to(os.fsdecode(content))
    else:
        path.write_bytes(content)
        path.chmod(0o755 if change.kind == "program" else 0o644)


def _with_word(command: str, word: Word, text: str) -> str:
    start, end = word.places[0][0], word.places[-1][1]
    start -= command[:start].endswith(("'", '"'))
    end += command[end:].startswith(("'", '"'))
    return command[:start] + text + command[end:]
