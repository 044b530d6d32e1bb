"""The keys of a study, and their checking with messages for people."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError

from evenbench.envs.lines import package_name
from evenbench.errors import SettingError, suggest
from evenbench.loadgen.headers import check_headers
from evenbench.loadgen.target import Address
from evenbench.records.plan import Division, Objective, Precision
from evenbench.study.document import KeyPath, fold
from evenbench.study.spelling import as_meant
from evenbench.workloads import Duration, Size

PRICE = "US dollars an hour, or CLOUD/INSTANCE[/REGION][/spot]"
Model = TypeVar("Model", bound=BaseModel)


def _requirement(text: str) -> str:
    if text.strip().startswith((".", "/", "~", "-e", "-r")):
        raise ValueError("takes names of packages. To install a folder with its requirements, give it as `project`")
    package_name(text)
    return text


def _url(text: str) -> str:
    Address.parse(text)
    return text.strip()


def _variable(name: str) -> str:
    if not re.fullmatch(r"\$?[A-Z_][A-Z0-9_]{0,60}", name):  # The text is not repeated, as it may be the key.
        raise ValueError("needs the name of an environment variable, such as MY_API_KEY, and never the key itself")
    return name.removeprefix("$")


def _text(value: Any) -> Any:
    if isinstance(value, str) and "\0" in value:
        raise ValueError("it holds a NUL character")
    return str(value).lower() if isinstance(value, bool) else value


def _fraction(value: Any) -> Any:
    percent = re.fullmatch(r"\s*(\d+\.?\d*)\s*%\s*", str(value))
    return float(percent[1]) / 100 if percent else value


Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float | bool)]
Name = Annotated[Text, Field(min_length=1, max_length=4000)]
Headers = Annotated[dict[str, Text], BeforeValidator(check_headers)]
Variable = Annotated[Name, AfterValidator(_variable)]
Fraction = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_fraction, json_schema_input_type=str | float)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_fraction, json_schema_input_type=str | float)]
Turns = Annotated[
    Literal["auto", "all", "off"],
    BeforeValidator(lambda value: {"true": "auto", "on": "auto", "false": "off"}.get(_text(value), value)),
]


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class ConditionsConfig(Config):
    """Set for one contender, or for all at the top of a study."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Precision = "fp32"
    threads: int | None = Field(None, ge=1, description="Cores to run on; by default all that are usable")
    devices: int | None = Field(None, ge=1, description="Train data-parallel on so many, where the workload can")
    attach: bool = Field(True, description="Hook a command's Python, to time and check a script that is not edited")


class ContenderConfig(ConditionsConfig):
    name: Name | None = None
    use: Name | None = Field(None, description="The built-in contender whose runner or environment to use")
    command: Name | None = Field(None, description="Runs through sh in the study's folder")
    url: Annotated[Name, AfterValidator(_url)] | None = Field(None, description="Of an OpenAI-compatible server")
    served_as: Name | None = Field(None, description="That server's name for the model")
    api_key_env: Variable | None = Field(None, description="Holds that server's key")
    headers: Headers = Field({}, description="Sent to that server, and never stored. A value may be $VARIABLE")
    price: Text | None = Field(None, description=f"Of that server's hardware. {PRICE}")
    files: list[Name] = Field([], description="Copied into the run folder")
    packages: list[Annotated[str, AfterValidator(_requirement)]] = Field([], description="Added or pinned")
    ref: Name | None = Field(None, description="A commit, branch or tag to check out, install and run")
    project: Name | None = Field(None, description="A folder of a git repository. Without `ref`, as it is now")
    python: Name | None = Field(None, description="An existing interpreter; nothing is installed")
    image: Name | None = Field(None, description="A container image to run in; nothing is installed")
    runtime: Literal["auto", "podman", "docker", "apptainer", "singularity", "enroot", "pyxis"] = Field(
        "auto", description="For that image"
    )
    mounts: list[Name] = Field([], description="Further folders that the image sees, by their whole paths")
    nodes: Annotated[int, Field(ge=1)] | Literal["all"] = Field(1, description="Its command starts on so many nodes")
    check: Literal["auto", "quality", "none"] = Field("auto", description="For work that differs on purpose")
    options: dict[str, JsonValue] = Field({}, description="Switches of a built-in runner")
    env: dict[Name, Text] = Field({}, description="Environment variables")
    params: dict[str, JsonValue] = Field({}, description="Settings for this contender alone")


class DiffConfig(Config):
    base: Name = Field(description="Name the commit to compare with")
    head: Name | None = Field(None, description="By default, the working tree")
    package: Name | None = Field(None, description="With it, base and head are releases of this package")
    threshold: Fraction = Field(0.03, description="How much slower head may be")
    memory_threshold: Fraction | None = Field(None, description="By default a given threshold, or else 5%")
    accept_changes: bool = Field(False, description="Head's results differ on purpose")


class TuneConfig(Config):
    objective: Objective = Field("latency", description="What a model is tuned for")
    max_p99: Duration | None = Field(None, description="The longest that 99% of a model's calls may take")
    max_memory: Size | None = Field(None, description="The highest peak of memory, on the GPU if one is used")
    runtimes: list[Name] = Field([], description="The built-in contenders to try for a model; by default all")
    steps: int | None = Field(None, ge=1, description="The steps of a script's real job, if its trials take fewer")


class StudyConfig(ConditionsConfig):
    name: Name | None = None
    workloads: list[Any] = Field([], description="May be left out when every contender is a command")
    contenders: list[Any] = Field([], description="The first is the baseline")
    sites: list[Any] = Field([], description="By default, this machine")
    price: Text | None = Field(None, description=f"For a site with none of its own. {PRICE}")
    params: dict[str, Any] = Field({}, description="Settings for scripts, which read them as trial.params")
    division: Division = Field("closed", description="In `open`, each contender brings its own net and settings")
    seed: int = Field(42, ge=0, lt=2**31 - 10_000)
    budget: Duration | None = Field(None, description="For all trials; by default 30m per comparison")
    rounds: int | None = Field(None, ge=0, le=10_000, description="In place of adaptive stopping. 0 only checks")
    full_rounds: int = Field(1, ge=1, le=1000, description="Repeats of the whole training")
    timeout: Duration | None = Field(None, description="The longest wait for a trial's progress; by default 10m")
    turns: Turns = "auto"
    margin: Fraction = Field(0.03, description="Speeds this close are a tie")
    interval: Fraction | None = Field(None, description="Go on until each speed-up is known to within this")
    quality_margin: Share | None = Field(None, description="How much worse a final quality may be, as 0.02 or 2%")
    memory_limit: Size | None = Field(None, description="Per trial; by default nearly all that is free")
    profile: bool = Field(False, description="Add an untimed trial that saves the framework's own trace")
    why: bool = Field(True, description="Find the cause of each decided difference, in an untimed trial")
    diff: dict[str, Any] | None = Field(None, description="Run each contender at two versions, and gate the second")
    tune: dict[str, Any] | None = Field(None, description="Search for the best variant of the one contender")
    largest_batch: bool = Field(False, description="Search for the largest batch that fits in memory")
    each_node: bool = Field(False, description="Run on every node of a Slurm or Kubernetes site, and name slow ones")
    expect: list[Any] = Field([], description="Such as `mfu >= 0.38`. They decide the exit status")


def takes_list(model: type[BaseModel], key: str) -> bool:
    return key in model.model_fields and get_origin(model.model_fields[key].annotation) is list


def fold_keys(mapping: dict[Any, Any], path: KeyPath) -> dict[str, Any]:
    """Return the mapping with its keys in their one spelling, refusing two that come to the same."""
    folded: dict[str, Any] = {}
    for key, value in mapping.items():
        if fold(str(key)) in folded:
            raise SettingError((*path, str(key)), f"{key!r} is given twice. Keep one.")
        folded[fold(str(key))] = value
    return folded


def validate(model: type[Model], given: dict[str, Any], path: KeyPath) -> Model:
    """Check a mapping against a model, forgiving what YAML makes easy to write. Raises SettingError."""
    values = {}
    for key, value in given.items():
        if key not in model.model_fields:
            raise SettingError((*path, key), f"unknown key {key!r}. {suggest(key, model.model_fields)}")
        field = model.model_fields[key]
        value = as_meant(value, field.annotation)
        if value is None and type(None) not in get_args(field.annotation):
            continue  # A key with nothing after it, as when its items are commented out.
        if isinstance(value, bool) and {int, float} & {field.annotation, *get_args(field.annotation)}:
            raise SettingError((*path, key), f"needs a number, not {_text(value)}.")
        if isinstance(value, str) and get_origin(field.annotation) is Literal:
            value = value.strip().lower()
        values[key] = [value] if takes_list(model, key) and not isinstance(value, list) else value
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise _explain(error, model, path) from None
    except TypeError:
        raise SettingError(path, "a setting that takes one value was given several.") from None


def _explain(failure: ValidationError, model: type[BaseModel], path: KeyPath) -> SettingError:
    error = failure.errors()[0]
    key = str(error["loc"][0])
    value = error["input"]
    where = (*path, key, *(part for part in error["loc"][1:2] if isinstance(part, int)))
    if error["type"] == "missing":
        return SettingError(path, f"{key!r} is missing. {model.model_fields[key].description or 'Add it'}.")
    if error["type"] == "literal_error":
        choices = get_args(model.model_fields[key].annotation)
        return SettingError(where, f"unknown {key} {value!r}. {suggest(value, choices)}")
    if error["type"] == "value_error":
        return SettingError(where, f"{error['msg'].removeprefix('Value error, ')}.")
    expected = error["msg"].partition(", unable")[0].replace("Input should", "should")
    return SettingError(where, f"{expected}, but is {str(value)[:60]!r}.")
