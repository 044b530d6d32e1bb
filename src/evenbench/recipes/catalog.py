"""Define a recipe's keys, and read built-in recipes and users' own alike."""

from __future__ import annotations

import re
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from evenbench.errors import InputError, SettingError, suggest
from evenbench.recipes import tables
from evenbench.study.document import Document, read_document
from evenbench.study.schema import Config, Name, Text, fold_keys, validate
from evenbench.study.site_config import KubernetesConfig, Nodes, Word
from evenbench.study.spelling import annotations_of, settled
from evenbench.util.files import typed_path
from evenbench.util.text import decode

HERE = Path(__file__).parent
MAX_BASES = 10
MAX_FILES_BYTES = 2**19
LAUNCH = "launch.sh"
NO_KEYS = "a recipe needs keys, such as `base: tiny-pretrain`."
#: What holds for a recipe, and not for one that is based on it.
NOT_INHERITED = ("name", "verified", "source", "differs")
Orchestrator = Literal["kubernetes", "slurm"]
Verified = Literal["run", "accepted", "rendered"]


class Machine(Config):
    name: Word
    gpu: Word | None = Field(None, description="Such as H100")
    gpus: int = Field(0, ge=0, le=1024, description="For each node")
    kubernetes: dict[str, Any] = Field({}, description="Keys of a Kubernetes site")
    is_single: bool = Field(False, description="It has no fast network, so a server can't span several")
    topology: dict[Name, Text] = Field({}, description="Annotations by which Kueue places the pods close together")
    plugin: Word | None = Field(None, description="The release of NCCL's plug-in, in place of the machine's newest")
    plugins: dict[str, dict[str, dict[str, Any]]] = Field({}, description="What a release changes in init containers")


class Recipe(Config):
    name: Word
    summary: Text = ""
    workload: Literal["pretrain", "serve"]
    model: Name
    framework: Word
    machine: Machine = Machine.model_validate({"name": "any"})
    image: Word | None = None
    use: Word | None = Field(None, description="A built-in contender in whose environment `run` runs it, with no image")
    launch: Name = Field(description="Name the shell script that runs on each node")
    files: list[Name] = []
    nodes: Nodes = 1
    settings: dict[str, Text] = Field({}, description="Its scripts get each as RECIPE_NAME")
    allowed: dict[str, list[Text]] = Field({}, description="The only values of `model` or of a setting")
    load: dict[str, JsonValue] = Field({}, description="Settings of llm-serve")
    needs: list[Literal["jobset", "bucket", "token", "python"]] = []
    expect: list[Any] = []
    orchestrators: list[Orchestrator] = ["kubernetes", "slurm"]
    verified: dict[Orchestrator, Verified] = {}
    source: Text = Field("", description="The published recipe that it follows, at one commit")
    differs: Text = Field("", description="How it departs from that")

    @property
    def gpus(self) -> int:
        return self.nodes * self.machine.gpus

    @property
    def has_never_run(self) -> bool:
        """True for a built-in recipe that was only validated. Nothing is known of a user's own."""
        return bool(self.verified) and "run" not in self.verified.values()

    @property
    def devices_per_node(self) -> int:
        return max(1, self.machine.gpus)

    def texts(self) -> dict[str, str]:
        """Read its files by name, the launch script among them."""
        texts: dict[str, str] = {}
        for name, path in [(LAUNCH, Path(self.launch)), *((Path(file).name, Path(file)) for file in self.files)]:
            try:
                if path.stat().st_size + sum(map(len, texts.values())) > MAX_FILES_BYTES:
                    raise InputError(
                        f"{self.name}'s files are over the limit of {MAX_FILES_BYTES >> 10} KiB. Put data on a volume."
                    )
                texts[name] = decode(path.read_bytes(), str(path)).removesuffix("\n") + "\n"
            except OSError as error:
                raise InputError(f"{self.name}: {path} can't be read ({error}). Check it.") from None
        return texts


def built_in() -> list[str]:
    return sorted([*_files("builtin"), *tables.rows()])


@cache
def _files(namespace: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((HERE / namespace).glob("*.yaml"))}


def recipe_named(name: str) -> Recipe:
    document = _recipe_document(name, Path.cwd())
    try:
        recipe = validate(Recipe, {"name": document.name.strip()} | _fields(document, MAX_BASES), ())
        names = [LAUNCH, *(Path(file).name for file in recipe.files)]
        if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w.-]+", name, re.A) for name in names):
            raise SettingError(
                ("files",), f"their names must differ, also from {LAUNCH}, and be of letters, digits and ._-"
            )
        for key in recipe.settings:
            if not (key.isascii() and key.isidentifier()):
                raise SettingError(("settings", key), "a setting's name takes only letters, digits and underscores.")
    except SettingError as error:
        raise document.located(error) from None
    recipe.summary = recipe.summary or f"{recipe.model} in {recipe.framework}"
    return recipe


def _recipe_document(name: str, folder: Path) -> Document:
    if name.strip().lower() in tables.rows():
        return tables.document_of(name.strip().lower(), Recipe.model_fields)
    return _document(name, folder, "builtin")


def _document(name: str, folder: Path, namespace: str) -> Document:
    if shipped := _files(namespace).get(name.strip().lower()):
        return deepcopy(_shipped_document(shipped))
    path = folder / typed_path(name)
    if path.exists():
        return read_document(path, NO_KEYS)
    if namespace == "machines":
        raise InputError(f"{name!r} is no built-in machine, and no file. {suggest(name, _files(namespace))}")
    raise InputError(f"{name!r} is no built-in recipe, and no file. {suggest(name, built_in())}")


@cache
def _shipped_document(path: Path) -> Document:
    return read_document(path, NO_KEYS)


def _fields(document: Document, bases_left: int) -> dict[str, Any]:
    """Return a recipe's keys on top of its base's. Where both have a mapping, the two are joined."""
    fields = _stated_fields(document)
    if "base" not in fields:
        return fields
    if not bases_left:
        raise SettingError(("base",), f"goes over the limit of {MAX_BASES} bases. Does one name itself?")
    base = _fields(_recipe_document(str(fields.pop("base")), document.folder), bases_left - 1)
    base = {key: value for key, value in base.items() if key not in NOT_INHERITED}
    if "image" in fields and isinstance(base.get("machine"), Machine):  # The base's plug-in goes with the base's image.
        base["machine"].plugin = None
    joined = {
        key: base[key] | fields[key]
        for key in fields.keys() & base.keys()
        if isinstance(base[key], dict) and isinstance(fields[key], dict)
    }
    return base | fields | joined


def _machine_fields(written: dict[str, Any], folder: Path, bases_left: int) -> dict[str, Any]:
    fields = fold_keys(written, ("machine",))
    if "base" not in fields:
        return {"name": "own"} | fields
    if not bases_left:
        raise SettingError(("machine",), f"goes over the limit of {MAX_BASES} bases. Does one name itself?")
    base = _document(str(fields.pop("base")), folder, "machines")
    return _machine_fields({"name": base.name} | base.data, base.folder, bases_left - 1) | fields


def _stated_fields(document: Document) -> dict[str, Any]:
    """Return the keys of this one file. Its paths start at its folder."""
    fields = {
        key: value
        for key, value in fold_keys(document.data, ()).items()
        if value is not None or key in ("use", "image")
    }
    for key in fields.keys() & {"launch", "files"}:
        written = fields[key] if isinstance(fields[key], list) else [fields[key]]
        paths = [str(document.folder / typed_path(str(path).strip())) for path in written]
        fields[key] = paths[0] if key == "launch" and len(paths) == 1 else paths
    machine = fields.get("machine")
    if isinstance(machine, str):
        machine = {"base": machine}
    if isinstance(machine, dict):
        machine = _machine_fields(machine, document.folder, MAX_BASES)
        machine["kubernetes"] = settled(machine.get("kubernetes"), annotations_of(KubernetesConfig))
        fields["machine"] = validate(Machine, machine, ("machine",))
    for key in ("settings", "load"):
        if isinstance(fields.get(key), dict):
            fields[key] = fold_keys(fields[key], (key,))
    return fields
