"""Define a recipe's keys, and read built-in recipes and users' own alike."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from evenbench.errors import InputError, SettingError, suggest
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
Orchestrator = Literal["kubernetes", "slurm"]
Verified = Literal["run", "accepted", "rendered"]


class Machine(Config):
    name: Word
    gpu: Word | None = Field(None, description="Such as H100")
    gpus: int = Field(0, ge=0, le=1024, description="For each node")
    kubernetes: dict[str, Any] = Field({}, description="Keys of a Kubernetes site")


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


def built_in(namespace: str = "builtin") -> dict[str, Path]:
    return {path.stem: path for path in sorted((HERE / namespace).glob("*.yaml"))}


def recipe_named(name: str) -> Recipe:
    document = _document(name, Path.cwd(), "builtin")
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
    return recipe


def _document(name: str, folder: Path, namespace: str) -> Document:
    known = built_in(namespace)
    path = known.get(name.strip().lower()) or folder / typed_path(name)
    if not path.exists():
        noun = "machine" if namespace == "machines" else "recipe"
        raise InputError(f"{name!r} is no built-in {noun}, and no file. {suggest(name, known)}")
    return read_document(path, "a recipe needs keys, such as `base: tiny-pretrain`.")


def _fields(document: Document, bases_left: int) -> dict[str, Any]:
    """Return a recipe's keys on top of its base's. Where both have a mapping, the two are joined."""
    fields = _stated_fields(document)
    if "base" not in fields:
        return fields
    if not bases_left:
        raise SettingError(("base",), f"goes over the limit of {MAX_BASES} bases. Does one name itself?")
    base = _fields(_document(str(fields.pop("base")), document.folder, "builtin"), bases_left - 1)
    base = {key: value for key, value in base.items() if key not in ("name", "verified")}
    joined = {
        key: base[key] | fields[key]
        for key in fields.keys() & base.keys()
        if isinstance(base[key], dict) and isinstance(fields[key], dict)
    }
    return base | fields | joined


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
        described = _document(machine, document.folder, "machines")
        machine = {"name": described.name} | described.data
    if isinstance(machine, dict):
        machine = {"name": "own"} | fold_keys(machine, ("machine",))
        machine["kubernetes"] = settled(machine.get("kubernetes"), annotations_of(KubernetesConfig))
        fields["machine"] = validate(Machine, machine, ("machine",))
    for key in ("settings", "load"):
        if isinstance(fields.get(key), dict):
            fields[key] = fold_keys(fields[key], (key,))
    return fields
