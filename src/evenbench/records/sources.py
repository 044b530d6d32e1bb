"""The version of a project that a contender runs, and what its processes were seen to import."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from evenbench.records import Record


class ChangedFile(Record):
    """A file of the working tree that differs from its commit."""

    path: str
    kind: Literal["file", "program", "link", "removed"]
    #: Its name in a run's `changes` folder.
    stored_as: str


class Source(Record):
    #: The top folder of the user's checkout. The other paths start there.
    repository: str
    #: As it was typed. None for the working tree.
    ref: str | None
    commit: str
    #: The folder that is installed.
    project: str = "."
    #: Where its command runs. None for the study's own folder.
    workdir: str | None = "."
    #: The commits at which the working tree's submodules stood.
    submodules: dict[str, str] = {}
    changes: list[ChangedFile] = []
    #: On a site, which has no repository: the commit's files, as a tar file.
    archive: str | None = None

    @property
    def described(self) -> str:
        commit = self.commit[:10]
        if self.ref is None:
            return f"the working tree at {commit}" if self.changes else f"HEAD ({commit})"
        return commit if self.commit.startswith(self.ref) else f"{self.ref} ({commit})"


class Imports(Record):
    """What one Python process has imported, beside the packages that came from an index."""

    script: str | None = None
    #: One module of each folder, with its file.
    modules: dict[str, str] = Field({}, max_length=500)
    #: Installed copies of a project, with the folder that each was built from, if that is known.
    copies: dict[str, str | None] = Field({}, max_length=500)
