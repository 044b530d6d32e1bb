"""What a project's own files say about installing it."""

from __future__ import annotations

import os
import re
import sys
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from evenbench.errors import EvenbenchError
from evenbench.util.text import decode

#: The first that exists is used.
REQUIREMENTS = (
    *("requirements.txt", "requirements.in", "requirements/base.txt", "requirements/main.txt"),
    *("requirements/common.txt", "requirements/requirements.txt", "requirements*.txt"),
)
SETUP_NAME = re.compile(r"""\bname\s*=\s*["']?([A-Za-z0-9][\w.-]*)["']?\s*(,|\)|$)""", re.M)
PYTHON_VERSIONS = [f"3.{minor}" for minor in range(8, 16)]


@dataclass(frozen=True)
class Project:
    folder: Path

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self._text("pyproject.toml"))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise EvenbenchError(f"has a pyproject.toml that is not valid TOML: {error}") from None

    @property
    def name(self) -> str | None:
        poetry = self.pyproject.get("tool", {}).get("poetry", {})
        name = self.pyproject.get("project", {}).get("name") or poetry.get("name")
        in_setup = SETUP_NAME.search(self._text("setup.cfg") + self._text("setup.py").partition("setup(")[2])
        name = name or (in_setup and in_setup[1])
        return canonicalize_name(name) if isinstance(name, str) else None

    @property
    def is_buildable(self) -> bool:
        tools = self.pyproject.get("tool", {})
        if tools.get("uv", {}).get("package") is False or tools.get("poetry", {}).get("package-mode") is False:
            return False
        return "build-system" in self.pyproject or "setup(" in self._text("setup.py")

    @property
    def uv_lock(self) -> Path | None:
        """That of a workspace's member lies at the workspace's top."""
        for folder in (self.folder, *self.folder.parents):
            if (folder / "uv.lock").is_file():
                is_member = "project" in self.pyproject or (folder == self.folder and bool(self.pyproject))
                return folder / "uv.lock" if is_member else None
            if (folder / ".git").exists():
                break
        return None

    @property
    def locked_groups(self) -> list[str]:
        """The dependency groups that `uv sync` would install."""
        groups = self.pyproject.get("dependency-groups", {}) if self.uv_lock else {}
        usual = self.pyproject.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
        return [group for group in groups if usual == "all" or group in usual]

    @property
    def dependency_files(self) -> list[str]:
        """Those that list its dependencies, unless a build does."""
        found = (file for pattern in REQUIREMENTS for file in sorted(self.folder.glob(pattern)))
        names = [os.path.relpath(file, self.folder) for file in found][:1]
        return ["pyproject.toml", *names] if "project" in self.pyproject and not self.is_buildable else names

    @property
    def says_how_to_install(self) -> bool:
        return self.is_buildable or bool(self.dependency_files)

    @property
    def other_python(self) -> str | None:
        """The nearest version that it accepts, if that is not evenbench's own."""
        try:
            accepted = SpecifierSet(str(self.pyproject.get("project", {}).get("requires-python", "")))
        except InvalidSpecifier:
            return None  # uv will say so.
        if "{}.{}.{}".format(*sys.version_info) in accepted:
            return None
        fitting = [version for version in PYTHON_VERSIONS if f"{version}.99" in accepted]
        return min(fitting, key=lambda version: abs(int(version[2:]) - sys.version_info.minor), default=None)

    def _text(self, name: str) -> str:
        path = self.folder / name
        return decode(path.read_bytes(), name) if os.path.isfile(path) else ""


def project_folder(folder: Path, repository: Path) -> Path:
    """Return the nearest folder that says how to install it, from this one up, or else the repository's top."""
    for above in (folder, *folder.parents):
        patterns = ("pyproject.toml", "setup.py", *REQUIREMENTS)
        if above == repository or any(any(above.glob(pattern)) for pattern in patterns):
            return above
    return repository
