"""What is computed and how it is graded: one package per family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from evenbench.records.plan import Checking, Contender, Precision, Shape
from evenbench.records.trials import Trial
from evenbench.util import plugins
from evenbench.util.progress import Progress
from evenbench.util.units import parse_duration, parse_size

if TYPE_CHECKING:
    from evenbench.loadgen.target import Address
    from evenbench.models.hub import Weights

MAX_BATCH_SIZE = 2**16
Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=str | int)]


class GradingError(Exception):
    """A contender's output can't be graded. The message says what is wrong with it."""


class Settings(BaseModel):
    """A workload's parameters."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    target: float | None = Field(None, gt=0, le=1, description="The quality to which time is measured")
    quality_margin: float = Field(0.01, ge=0, le=1, description="How far apart equal qualities may lie")


@dataclass(frozen=True)
class Job:
    """One round's work, the same for every contender."""

    #: For the adapters, as JSON.
    spec: dict[str, Any]
    #: Files, by name. Arrays are `.npy`.
    inputs: dict[str, Path]


@dataclass(frozen=True)
class SteppedJob(Job):
    steps: int
    batch_size: int | None
    #: None if the spec says how to get them.
    initial_weights: Path | None = None
    tokens_per_sample: int | None = None
    #: Of each rank: its arithmetic, and its message to an all-reduce.
    flops_per_step: float | None = None
    reduced_bytes: int | None = None
    grade_every: int = 1
    #: Returns the quality of a file of predictions, and the quality that guessing would have.
    grade: Callable[[Path], tuple[float, float]] | None = None


@dataclass(frozen=True)
class Footprint:
    """An estimate of a job's memory: without activations, and with them."""

    least_bytes: int = 0
    likely_bytes: int = 0


@dataclass(frozen=True)
class Grading:
    quality: float
    #: What guessing would score.
    chance: float
    #: Further scores, by the names of their metrics.
    figures: dict[str, float] = field(default_factory=dict)
    #: What the output shows of the work, under the keys of the job's spec.
    work: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload(ABC):
    shape: ClassVar[Shape] = "stepped"
    #: The values of its setting `size`, from the largest to the smallest.
    sizes: ClassVar[tuple[str, ...]] = ()
    #: True if its `batch_size` may grow until memory runs out.
    takes_any_batch: ClassVar[bool] = False
    #: How far above chance a baseline must be for a match with it to mean anything. None for a fifth of the way up.
    quality_floor: ClassVar[float | None] = None
    #: True if its field quotes samples or tokens a second beside the step time.
    shows_rate: ClassVar[bool] = False

    name: str
    summary: str
    family: str
    settings: type[Settings]
    defaults: dict[str, Any] = field(default_factory=dict)
    quality_metric: str = "accuracy"
    #: Who runs when nobody is named.
    contenders: tuple[str, ...] = ("torch", "jax", "tensorflow")
    #: The settings that may name the user's files, the data first.
    path_keys: tuple[str, ...] = ("data",)
    #: A name that stands for several workloads.
    group: str | None = None

    @abstractmethod
    def resolve(self, settings: Any, folder: Path) -> dict[str, Any]:
        """Check the settings as a whole, fetching at most a config, and return them as JSON. Raises SettingError."""

    @abstractmethod
    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        """Get the data ready, and return its SHA-256 hashes by name."""

    @abstractmethod
    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        """Write a round's inputs into a folder."""

    def quality_of(self, params: dict[str, Any]) -> str:
        """Return the name of the metric that it is graded by."""
        return self.quality_metric

    def labels(self, params: dict[str, Any]) -> list[str]:
        """Return the settings without which no figure should be read. They go into the title."""
        return []

    def features(self, params: dict[str, Any]) -> set[str]:
        """Name what the settings ask of a runner, in the words of its `lacks`."""
        return set()

    def local_devices(self, params: dict[str, Any]) -> str | None:
        """Return the setting that counts the GPUs or cores which the machine must have."""
        return None

    def differs_on_purpose(self, baseline: Contender, contender: Contender) -> bool:
        """True if their settings make their steps unlike by design, so that only quality can be compared."""
        return False

    def warnings(self, params: dict[str, Any]) -> list[str]:
        """Say what was amiss in the prepared data."""
        return []

    def admit(self, contender: Contender) -> None:  # noqa: B027
        """Raises SettingError if the settings don't fit this contender."""

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        """On CUDA, where the study names none."""
        return "bf16" if self.shape in ("tracked", "service") else "fp32"

    def checking(self, params: dict[str, Any]) -> Checking:
        return Checking()

    def footprint(self, params: dict[str, Any], precision: Precision) -> Footprint:
        return Footprint()


class TrackedWorkload(Workload):
    """Its jobs run to their end through failures, and mark their steps."""

    shape = "tracked"

    @abstractmethod
    def work(self, contender: Contender) -> dict[str, Any]:
        """Return its `steps`, `batch_size`, `sequence_length`, `flops_per_sample` and `devices`."""

    @abstractmethod
    def faults(self, contender: Contender, seed: int) -> list[dict[str, Any]]:
        """Return one for each start of the job that is to fail. They replace its setting `faults`."""

    @abstractmethod
    def undisturbed(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the settings of the same training with nothing to disturb it."""


class LoggedWorkload(Workload):
    """Its contenders are commands that run to their end, and their output is read."""

    shape = "imported"

    @abstractmethod
    def read(self, logs: Sequence[Path], params: dict[str, Any], trial: Trial) -> None:
        """Fill in `trial` from each node's log. Raises GradingError."""


class BatchWorkload(Workload):
    """Its jobs run to their end and write one file."""

    shape = "batch"

    @abstractmethod
    def grade(self, output: Path, params: dict[str, Any], standard: dict[str, Any]) -> Grading:
        """`params` are this job's, and `standard` the comparison's, which set the questions. Raises GradingError."""

    @abstractmethod
    def shorter(self, params: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the settings of ever shorter jobs, each about half the last."""


@dataclass(frozen=True)
class Server:
    """One that is ready for requests."""

    address: Address
    model: str
    api_key: str
    #: The variable that the key came from, or should.
    key_name: str
    #: Shows a status and passes so many seconds. Raises if the server has died.
    attend: Callable[[str, float], None]
    #: What its devices have used so far.
    energy_j: Callable[[], float | None] = lambda: None
    #: By the monotonic clock. None if somebody else started it.
    launched: float | None = None


class ServiceWorkload(Workload):
    """Its contenders are servers, and the harness makes the requests."""

    shape = "service"

    @abstractmethod
    def weights(self, params: dict[str, Any], progress: Progress) -> Weights:
        """Fetch what a built-in engine loads."""

    @abstractmethod
    def visit(self, server: Server, params: dict[str, Any], trial: Trial, answers: bool, grade: bool) -> None:
        """Load the server and fill in `trial`, if asked with the evidence for either check. Raises ServerError."""


def workloads() -> dict[str, Workload]:
    """Return every installed workload by name."""
    return workload_registry().items


@cache
def workload_registry() -> plugins.Registry[Workload]:
    """Find the `WORKLOADS` of every family here, and of the `evenbench.workloads` entry points."""
    families = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    built_in = [workload for family in families for workload in family.WORKLOADS]

    def read(entry_point: EntryPoint) -> list[Workload]:
        added = plugins.exported(entry_point, "WORKLOADS", Workload)  # type: ignore[type-abstract]
        for workload in added:
            _check_added_workload(workload, built_in)
        return added

    return plugins.discover("evenbench.workloads", "workload", built_in, read)


def _check_added_workload(workload: Workload, built_in: list[Workload]) -> None:
    """Raise PluginError for a plug-in's workload that would hide a built-in one, or break every listing."""
    # A study names groups and workloads in the same place.
    if any(workload.group == other.name or workload.name == other.group for other in built_in):
        cause = f"the name or the group of {workload.name!r} already stands for built-in workloads"
        raise plugins.PluginError(cause, "Rename it.")
    if not isinstance(workload.defaults, dict):
        raise plugins.PluginError(f"the `defaults` of {workload.name!r} are not a dict", "Give them by name.")
    try:
        workload.settings.model_json_schema()
    except Exception as error:
        raise plugins.PluginError(
            f"the `settings` of {workload.name!r} have no JSON schema ({plugins.describe_error(error)})",
            "Give a subclass of evenbench.workloads.Settings whose fields have JSON's types.",
        ) from error
