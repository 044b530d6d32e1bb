"""The contenders that are installed: every `contenders.toml` in a runner folder."""

from __future__ import annotations

import tomllib
from functools import cache
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from evenbench.util import plugins

RUNNERS = Path(__file__).parents[1] / "runners"


class Family(BaseModel):
    model_config = ConfigDict(extra="forbid")

    #: A module in the runner's folder, or a `.java` file there.
    adapter: str
    #: In place of the contender's own lock.
    lock: str | None = None
    #: A module that turns a model's weights into the engine's own format, once, before any trial.
    converter: str | None = None
    #: For `infer`: the steps that make what it loads. All but "onnx" are the converter's, and "quantise" is for int8.
    exports: list[str] = []
    #: True if it takes a float32 export in every precision.
    lowers_precision: bool = False
    #: True if it can run on several nodes.
    spans_nodes: bool = False
    #: True if it runs on one device, whatever the workload's `devices` says.
    one_device: bool = False
    #: By option: what the settings that were left at `auto` become while that option is on.
    auto_with: dict[str, dict[str, Any]] = {}
    #: What the settings that were left at `auto` become for all the contenders that it is among.
    auto_for_all: dict[str, Any] = {}
    #: True for a server that loads its model only for the first request.
    loads_late: bool = False
    #: For such a server, which may fall back to the CPU: a pattern that its log has if the whole model is on a GPU.
    on_gpu_if: str | None = None
    #: For a server: by option, the values that a tune tries, the most promising first.
    knobs: dict[str, list[Any]] = {}
    #: The only values that it can run, for those settings, options and conditions where it is limited.
    only: dict[str, list[Any]] = {}
    #: The workload's settings, and its own options, that it never reads. One that nobody reads can't be set.
    ignores: list[str] = []
    #: What its framework can't do, in words, each with the workload's features and the device that ask for it together.
    lacks: dict[str, set[str]] = {}


class Definition(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    folder: Path
    summary: str
    lock: str
    #: One that compiles it from source, where its ready build leaves out the instructions of newer x86-64 CPUs.
    compiled_lock: str | None = None
    devices: list[str]
    #: Those of its devices that it takes only where the study names them.
    on_request: list[str] = []
    #: The packages of its environment whose versions a report shows.
    main_packages: list[str] = []
    #: What the system must have besides Python.
    compiler: Literal["C", "C++"] | None = None
    #: True if it needs a JDK, which is provided where the machine has none.
    java: bool = False
    #: True until its runner has been run on the hardware that it is for.
    unverified: bool = False
    #: For a server, which can't send notes itself: a pattern of its log, and the note that its row then gets.
    log_notes: dict[str, str] = {}
    #: For a server: by the name of a fact, a pattern of its log whose matches are that fact's words.
    log_facts: dict[str, str] = {}
    families: dict[str, Family] = {}
    options: dict[str, Any] = {}
    env: dict[str, str] = {}

    def lock_file(self, family: str | None, device: str) -> Path:
        """Return `locks/NAME-DEVICE.txt` where a device needs other packages, or else `locks/NAME.txt`."""
        name = (self.families[family].lock if family in self.families else None) or self.lock
        special = self.folder / "locks" / f"{name}-{device}.txt"
        return special if special.with_suffix(".in").exists() else self.folder / "locks" / f"{name}.txt"

    @property
    def prerequisites(self) -> list[str]:
        needed = []
        if self.compiler:
            needed.append(f"a {self.compiler} compiler")
        if self.java:
            needed.append("a JDK (provided)")
        return needed

    def adapter_file(self, family: str) -> Path:
        adapter = self.families[family].adapter
        return self.folder / (adapter if adapter.endswith(".java") else f"{adapter}.py")

    def module(self, name: str) -> str:
        return f"evenbench.runners.{self.folder.name}.{name}"


def definitions() -> dict[str, Definition]:
    """Return every installed contender by name."""
    return contender_registry().items


def main_packages(first: str | None) -> list[str]:
    """Name the packages whose versions a report shows: this contender's, and then any other's."""
    ordered = sorted(definitions().values(), key=lambda definition: definition.name != first)
    return list(dict.fromkeys([*(name for definition in ordered for name in definition.main_packages), "numpy"]))


def runner_folders() -> list[Path]:
    return list(dict.fromkeys(definition.folder for definition in definitions().values()))


@cache
def contender_registry() -> plugins.Registry[Definition]:
    """Read the built-in runner folders, and those of the `evenbench.runners` entry points."""
    built_in = [found for path in sorted(RUNNERS.glob("*/contenders.toml")) for found in _read_folder(path.parent)]
    # All runners are staged side by side as `evenbench.runners.FOLDER`, so one could overwrite another.
    # In lower case, since macOS's file system ignores case.
    folder_owners = {path.stem.lower(): "evenbench" for path in RUNNERS.iterdir()}

    def read(entry_point: EntryPoint) -> list[Definition]:
        folder = _find_folder(entry_point)
        if owner := folder_owners.get(folder.name.lower()):
            cause = f"its folder would be imported as evenbench.runners.{folder.name}, which {owner} already has"
            raise plugins.PluginError(cause, "Rename the folder.")
        added = _read_folder(folder)
        folder_owners[folder.name.lower()] = plugins.package_of(entry_point)
        return added

    return plugins.discover("evenbench.runners", "contender", built_in, read)


def _find_folder(entry_point: EntryPoint) -> Path:
    # Found, not imported: a runner's package may import its framework.
    spec = find_spec(entry_point.module)
    locations = (spec and spec.submodule_search_locations) or []
    for folder in map(Path, locations):
        if (folder / "contenders.toml").is_file():
            return folder
    raise plugins.PluginError(
        "that is not a package with a contenders.toml",
        "Point the entry point at the runner's folder, and include the file in the wheel.",
    )


def _read_folder(folder: Path) -> list[Definition]:
    """Read a runner folder's `contenders.toml`. Raises PluginError."""
    path = folder / "contenders.toml"
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise plugins.PluginError(f"{path} is not valid TOML: {error}", "Correct it.") from error
    found = []
    for name, fields in tables.items():
        if not isinstance(fields, dict):
            cause = f"{path} has {name!r} outside any table"
            raise plugins.PluginError(cause, "Put each contender's keys under its [name].")
        try:
            found.append(Definition.model_validate(fields | {"name": name, "folder": folder}))
        except ValidationError as error:
            faults = [f"{name}.{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
            raise plugins.PluginError(f"in {path}, {'; '.join(faults)}", "Correct those keys.") from error
    return found
