"""Gives a contender with `ref` or `project` its version, and splits a study with `diff` into the two sides."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from evenbench.envs.lines import package_name
from evenbench.errors import InputError, SettingError
from evenbench.projects.git import top_of
from evenbench.projects.metadata import project_folder
from evenbench.projects.versions import repository_of, source_of
from evenbench.projects.working_tree import CODE, MAX_CODE_BYTES, untracked_among
from evenbench.records.plan import Comparison, Contender
from evenbench.records.sources import Source
from evenbench.study.contenders import DeclaredContender
from evenbench.study.document import KeyPath
from evenbench.study.listed_files import listed_files
from evenbench.study.schema import DiffConfig
from evenbench.study.scripts import is_installed, scripts_of, with_imports
from evenbench.util.files import typed_path
from evenbench.util.secret_patterns import is_secret_file
from evenbench.util.shell_words import simple_commands

REMOTE = re.compile(r"\w[\w+]*://.*|[\w.-]+@[\w.-]+:.*")
SIDES = ("base", "head")


@dataclass
class Versions:
    """Finds each version once for a whole study."""

    folder: Path
    #: By name, the contenders as the launching machine resolved them. A site has no repository to ask.
    resolved: dict[str, Contender]
    _found: dict[tuple[Path, str | None], Source] = field(default_factory=dict)

    def give(self, contender: Contender, declared: DeclaredContender, ref: str | None, ref_path: KeyPath) -> None:
        if contender.is_endpoint:
            raise SettingError(declared.path, "a server that is running already can't be given another version.")
        if contender.name in self.resolved:
            contender.source = self.resolved[contender.name].source
            contender.files = self.resolved[contender.name].files
            self._take_interpreter(contender)
            return
        project = self._project_of(declared)
        repository = repository_of(project)
        try:
            if (repository, ref) not in self._found:
                self._found[repository, ref] = source_of(repository, ref)
        except InputError as error:
            raise SettingError(ref_path, str(error)) from None
        files = untracked_among(repository, self._files_of(declared, repository))
        places = {"project": os.path.relpath(project, repository), "workdir": self._workdir(declared, project)}
        contender.source = self._found[repository, ref].model_copy(update=places)
        contender.files = sorted({os.path.relpath(file, self.folder) for file in files})
        self._take_interpreter(contender)

    def _project_of(self, declared: DeclaredContender) -> Path:
        typed = declared.config.project
        if not typed:
            return project_folder(self.folder.resolve(), repository_of(self.folder))
        path = (*declared.path, "project")
        if REMOTE.fullmatch(typed):
            raise SettingError(path, "takes a folder on this machine. Clone the repository, and give its path.")
        project = Path(os.path.realpath(self.folder / typed_path(typed)))
        if not project.is_dir() or not top_of(project):
            raise SettingError(path, f"{project} is no folder of a git repository. Give the path of a checkout.")
        return project

    def _workdir(self, declared: DeclaredContender, project: Path) -> str | None:
        repository = repository_of(project)
        if top_of(self.folder) == repository:
            return os.path.relpath(self.folder.resolve(), repository)
        scripts = scripts_of(declared.config.command or "", self.folder)
        return None if scripts else os.path.relpath(project, repository)

    def _files_of(self, declared: DeclaredContender, repository: Path) -> list[Path]:
        """Return the scripts and settings that its command names. Those that git does not track serve every version."""
        command = declared.config.command or ""
        files = listed_files(declared, self.folder)
        scripts = scripts_of(command, self.folder)
        for path in untracked_among(repository, [script.path for script in scripts]):
            is_inside = path.parent.resolve().is_relative_to(repository)
            modules = with_imports(path, path.parent) if path.suffix == ".py" else [path]
            # What a tracked module imports belongs to that module's version.
            tracked = set(modules) - set(untracked_among(repository, modules))
            modules = with_imports(path, path.parent, tracked) if tracked else modules
            # In the checkout, a new module of one of its packages is part of the working tree's version.
            files += [file for file in modules if file.parent == path.parent or (not is_inside and not top_of(file))]
        words = (word.text.rpartition("=")[2] for words in simple_commands(command) for word in words)
        named = (Path(os.path.normpath(self.folder / word)) for word in words if CODE.fullmatch(word))
        small = (file for file in named if os.path.isfile(file) and file.stat().st_size <= MAX_CODE_BYTES)
        return files + [file for file in small if file.is_relative_to(self.folder) and not is_secret_file(file.name)]

    def _take_interpreter(self, contender: Contender) -> None:
        """Read `.venv/bin/python train.py` as naming an environment, since no checkout has that folder."""
        program, _, rest = (contender.command or "").strip().partition(" ")
        path = Path(os.path.abspath(self.folder / typed_path(program)))
        has_environment = contender.python or contender.image or contender.packages or contender.use
        if "/" in program and not has_environment and is_installed(path) and path.with_name("python").exists():
            is_python = path.name.startswith("python")
            if is_python or (path.parents[1] / "pyvenv.cfg").exists():
                contender.python = str(path if is_python else path.with_name("python"))
                contender.command = f"{'python' if is_python else shlex.quote(path.name)} {rest}"


def sides_of(
    comparisons: list[Comparison], declared: list[DeclaredContender], diff: DiffConfig, versions: Versions
) -> list[Comparison]:
    """Return a comparison of base with head for each contender of each comparison."""
    split: list[Comparison] = []
    for comparison in comparisons:
        for contender, declaration in zip(comparison.contenders, declared, strict=True):
            subject = contender.name if len(declared) > 1 else None
            names = [f"{subject} {side}" if subject else side for side in SIDES]
            sides = [contender.model_copy(deep=True, update={"name": name}) for name in names]
            for side, key in zip(sides, SIDES, strict=True):
                _give_version(side, declaration, diff, key, versions)
            if diff.accept_changes:
                sides[1].check = "none"
            number = f"{len(split) + 1}-{comparison.id.partition('-')[2]}"
            split.append(comparison.model_copy(update={"id": number, "subject": subject, "contenders": sides}))
    return split


def _give_version(side: Contender, declared: DeclaredContender, diff: DiffConfig, key: str, versions: Versions) -> None:
    version = getattr(diff, key)
    config = declared.config
    if not diff.package:
        if config.ref:
            raise SettingError((*declared.path, "ref"), "the two sides of a diff have their own refs. Leave it out.")
        versions.give(side, declared, version, ("diff", key))
        return
    if config.python or config.image:
        raise SettingError(("diff", "package"), "needs an environment that evenbench builds. Leave out `python`.")
    if not version:
        raise SettingError(("diff", "package"), "needs two releases, as base and head.")
    try:
        pin = f"{diff.package}=={version}"
        side.packages = [*(line for line in side.packages if package_name(line) != package_name(pin)), pin]
        package_name(pin)
    except ValueError as error:
        raise SettingError(("diff", key), f"{error}.") from None
    is_in_project = config.command and not config.use and top_of(versions.folder)
    if config.ref or config.project or is_in_project or side.name in versions.resolved:
        versions.give(side, declared, config.ref, (*declared.path, "ref"))
