"""The contenders that are installed: every `contenders.toml` in a runner folder."""

from __future__ import annotations

import tomllib
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

RUNNERS = Path(__file__).parents[1] / "runners"


class Family(BaseModel):
    model_config = ConfigDict(extra="forbid")

    #: A module in the runner's folder, or a `.java` file there.
    adapter: str
    #: In place of the contender's own lock.
    lock: str | None = None
    #: A module that turns a model's weights into the engine's own format, once, before any trial.
    converter: str | None = None
    #: True if it can run on several nodes.
    spans_nodes: bool = False
    #: The only values that it can run, for those settings, options and conditions where it is limited.
    only: dict[str, list[Any]] = {}
    #: What its framework can't do, in words, each with the workload's features and the device that ask for it together.
    lacks: dict[str, set[str]] = {}


class Definition(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    folder: Path
    summary: str
    lock: str
    devices: list[str]
    #: Those of its devices that it takes only where the study names them.
    on_request: list[str] = []
    #: What the system must have besides Python.
    compiler: Literal["C", "C++"] | None = None
    #: True if it needs a JDK, which is provided where the machine has none.
    java: bool = False
    #: True until its runner has been run on the hardware that it is for.
    unverified: bool = False
    #: For a server, which can't send notes itself: a pattern of its log, and the note that its row then gets.
    log_notes: dict[str, str] = {}
    families: dict[str, Family] = {}
    options: dict[str, Any] = {}
    env: dict[str, str] = {}

    def lock_file(self, family: str | None, device: str) -> Path:
        """Return `locks/NAME-DEVICE.txt` where a device needs other packages, or else `locks/NAME.txt`."""
        name = (self.families[family].lock if family in self.families else None) or self.lock
        special = self.folder / "locks" / f"{name}-{device}.txt"
        return special if special.exists() else self.folder / "locks" / f"{name}.txt"

    @property
    def prerequisites(self) -> list[str]:
        return [f"a {self.compiler} compiler"] * bool(self.compiler) + ["a JDK (provided)"] * self.java

    def adapter_file(self, family: str) -> Path:
        adapter = self.families[family].adapter
        return self.folder / (adapter if adapter.endswith(".java") else f"{adapter}.py")

    def module(self, name: str) -> str:
        return f"evenbench.runners.{self.folder.name}.{name}"


def runner_folders() -> list[Path]:
    folders = [path.parent for path in sorted(RUNNERS.glob("*/contenders.toml"))]
    for entry in entry_points(group="evenbench.runners"):
        # Found, not imported: a runner's package may import its framework.
        spec = find_spec(entry.module)
        folders += map(Path, (spec and spec.submodule_search_locations) or [])
    return folders


@cache
def definitions() -> dict[str, Definition]:
    return {
        name: Definition(name=name, folder=folder, **fields)
        for folder in runner_folders()
        for name, fields in tomllib.loads((folder / "contenders.toml").read_text(encoding="utf-8")).items()
    }
