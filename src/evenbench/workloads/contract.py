"""What a workload must do: the base classes, one for each shape of job, and what they hand over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from evenbench.records.diagnoses import Diagnosis
from evenbench.records.metrics import MetricSpec
from evenbench.records.plan import Checking, Contender, Precision
from evenbench.records.settings import NOT_WORK, OWN_CHOICE
from evenbench.records.trials import Trial
from evenbench.util.progress import Progress
from evenbench.util.units import parse_duration, parse_size

if TYPE_CHECKING:
    from evenbench.loadgen.proxy import Proxy
    from evenbench.loadgen.target import Address
    from evenbench.models.hub import Weights

MAX_BATCH_SIZE = 2**16
Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=str | float)]
Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=str | int)]


class GradingError(Exception):
    """A contender's output can't be graded. The message says what is wrong with it."""


class Settings(BaseModel):
    """A workload's parameters. Subclass it with one pydantic field for each, of a type that JSON has.

    Every setting defines the work unless its field is marked `NOT_WORK`. Contenders that differ in one are not ranked,
    and runs that differ in one are neither merged nor gated. A file counts by the hash that `prepare` gives for it.
    """

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    target: float | None = Field(None, gt=0, le=1, description="The quality to which time is measured")
    quality_margin: Annotated[float, NOT_WORK, OWN_CHOICE] = Field(
        0.01, ge=0, le=1, description="How far apart equal qualities may lie"
    )


@dataclass(frozen=True)
class Job:
    """One round's work, the same for every contender."""

    #: For the adapters, as JSON.
    spec: dict[str, Any]
    #: Files, by name. Arrays are `.npy`.
    inputs: dict[str, Path]


@dataclass(frozen=True)
class SteppedJob(Job):
    """The job of a plain `Workload`."""

    #: Of a full trial. A timing trial may take more.
    steps: int
    #: The samples in one step, on all devices together. None if it has no such thing.
    batch_size: int | None
    #: None if the spec says how to get them.
    initial_weights: Path | None = None
    tokens_per_sample: int | None = None
    #: Of each rank: its arithmetic, and its message to an all-reduce.
    flops_per_step: float | None = None
    reduced_bytes: int | None = None
    #: How often that message crosses the bus: twice in an all-reduce, and once in an all-gather or an all-to-all.
    bus_passes: int = 2
    #: Of each rank: what a step reads and writes in its memory, or takes from the host's.
    copied_bytes: int | None = None
    #: In steps.
    grade_every: int = 1
    #: Returns the quality of a file of predictions, and the quality that guessing would have.
    grade: Callable[[Path], tuple[float, float]] | None = None


@dataclass(frozen=True)
class Footprint:
    """An estimate of a job's memory: without activations, and with them."""

    least_bytes: int = 0
    likely_bytes: int = 0


@dataclass(frozen=True)
class Unused:
    """Why a setting has no effect."""

    #: Ends the sentence "It affects no contender: …".
    reason: str
    #: The setting that makes it so.
    cause: str | None = None


@dataclass(frozen=True)
class Grading:
    """What a whole job's output is worth."""

    quality: float
    #: What guessing would score.
    chance: float
    #: Further scores, by the names of their metrics.
    figures: dict[str, float] = field(default_factory=dict)
    #: What the output shows of the work, under the keys of the job's spec.
    work: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload(ABC):
    """Define work that every contender does alike. This class is for jobs that work in steps.

    A workload runs in the harness, so its module imports no framework. The harness calls, in this order:

    1. `resolve`, while it plans, for the shared settings and for each contender's own. Nothing is installed yet.
    2. `prepare`, once for each distinct set of settings, before any clock runs.
    3. `job`, for each seed and set of settings. The same arguments must give the same bytes, on any machine.

    None of these is timed. A runner whose `contenders.toml` has an adapter for the workload's `family` then gets the
    job's `spec` and `inputs`, and its steps are timed. A script gets the same through `evenbench.trial`.

    A workload keeps no state between calls, since a run may be resumed in another process. What a run's analysis needs
    of it is stored in the plan, so that the run opens where the workload is not installed.
    """

    #: The name of one of `evenbench.shapes`.
    shape: ClassVar[str] = "stepped"
    #: True if contenders are compared step by step. It may then sweep `devices`, and have an open division.
    works_in_steps: ClassVar[bool] = True
    #: True if a contender may be the `url` of a running server.
    takes_endpoints: ClassVar[bool] = False
    #: The values of its setting `size`, from the largest to the smallest.
    sizes: ClassVar[tuple[str, ...]] = ()
    #: True if its `batch_size` may grow until memory runs out.
    takes_any_batch: ClassVar[bool] = False
    #: How far above chance a baseline must be for a match with it to mean anything. None for a fifth of the way up.
    quality_floor: ClassVar[float | None] = None
    #: True if its field quotes samples or tokens a second beside the step time.
    shows_rate: ClassVar[bool] = False
    #: True if it tests the machine: it takes all of a node's GPUs, and their health is read around its trials.
    tests_hardware: ClassVar[bool] = False
    #: The settings that are read of the whole comparison, even where every contender has its own.
    comparison_keys: ClassVar[tuple[str, ...]] = ("target", "quality_margin")

    #: What a study calls it.
    name: str
    #: One line, for `evenbench list`.
    summary: str
    #: Workloads of one family give jobs of one form, so that one adapter runs them all.
    family: str
    settings: type[Settings]
    #: In place of the settings' own defaults.
    defaults: dict[str, Any] = field(default_factory=dict)
    #: The name of the grader's figure, or of the one that the runners report. Unless `metrics` says otherwise, a
    #: grader's runs from chance up to 1.
    quality_metric: str = "accuracy"
    #: Who runs when nobody is named.
    contenders: tuple[str, ...] = ("torch", "jax", "tensorflow")
    #: The settings that may name the user's files, the data first.
    path_keys: tuple[str, ...] = ("data",)
    #: A name that stands for several workloads.
    group: str | None = None
    #: The metrics that it grades or that its runners report, unless evenbench's own table has them. `compare` gates
    #: each that says which way is `better`.
    metrics: tuple[MetricSpec, ...] = ()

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

    def scripts(self, params: dict[str, Any]) -> list[Path]:
        """Return the Python files of the user's that it runs. They are kept with the run, and sent to sites."""
        return []

    def local_devices(self, params: dict[str, Any]) -> str | None:
        """Return the setting that counts the GPUs or cores which the machine must have."""
        return None

    def differs_on_purpose(self, baseline: Contender, contender: Contender) -> bool:
        """True if their settings make their steps unlike by design, so that only quality can be compared."""
        return False

    def warnings(self, params: dict[str, Any]) -> list[str]:
        """Say what was amiss in the prepared data."""
        return []

    def unused(self, contender: Contender) -> dict[str, Unused]:
        """Return the settings that its other settings leave without effect. One that no contender uses is refused."""
        return {}

    def admit(self, contender: Contender) -> None:  # noqa: B027
        """Raise SettingError if the settings don't fit this contender."""

    def reason_to_skip(self, contender: Contender, gpus: int | None) -> str | None:
        """Say why a built-in contender can't run it on its device. `gpus` are those of one node, where known."""
        return None

    def params_on_gpus(self, contender: Contender, gpus: int, given: set[str]) -> dict[str, Any]:
        """Return its settings on nodes with N GPUs each. Those not `given` may change. Raises SettingError."""
        return contender.params

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        """Return the precision on CUDA, where the study names none."""
        return "fp32"

    def checking(self, params: dict[str, Any]) -> Checking:
        """Say how its contenders' steps are compared."""
        return Checking()

    def footprint(self, params: dict[str, Any], precision: Precision) -> Footprint:
        """Estimate its memory, so that a job that can't fit is refused before anything is installed."""
        return Footprint()


class TrackedWorkload(Workload):
    """Define restartable jobs, which run to their end through failures and call `trial.mark` on the way.

    Step time and goodput come from the marks. To be checked, the job also runs its first steps through `trial.steps`.
    """

    shape = "tracked"
    works_in_steps = False

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        return "bf16"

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
    """Define commands that run to their end, and whose figures are read from their output."""

    shape = "imported"
    works_in_steps = False

    @abstractmethod
    def read(self, logs: Sequence[Path], params: dict[str, Any], trial: Trial) -> None:
        """Fill in `trial` from each node's log. Raises GradingError."""


class DiagnosticWorkload(Workload):
    """Define tests of a machine, which run to their end and leave a diagnosis."""

    shape = "diagnostic"
    works_in_steps = False
    tests_hardware = True
    #: True if it runs in every round, for an interval. Otherwise it runs once.
    repeats: ClassVar[bool] = False

    @abstractmethod
    def diagnose(self, output: Path, log: str) -> Diagnosis:
        """Read what a job wrote to its `output`, or printed. Raises GradingError."""


class BatchWorkload(Workload):
    """Define whole jobs, which run to their end and write one file, at the job's `output`.

    A job is timed from its launch to its exit. Grading is not timed.
    """

    shape = "batch"
    works_in_steps = False

    @abstractmethod
    def grade(self, output: Path, params: dict[str, Any], standard: dict[str, Any]) -> Grading:
        """Grade a job's file. Raises GradingError.

        `params` are this job's, and `standard` the comparison's, which set the questions.
        """

    @abstractmethod
    def shorter(self, params: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the settings of ever shorter jobs, each about half the last."""


@dataclass(frozen=True)
class Server:
    """A server that is ready for requests."""

    address: Address
    model: str
    api_key: str
    #: The variable that the key came from, or should.
    key_name: str
    #: Shows a status and waits for N seconds. Raises if the server has died.
    attend: Callable[[str, float], None]
    #: What its devices have used so far.
    energy_j: Callable[[], float | None] = lambda: None
    #: By the monotonic clock. None if somebody else started it.
    launched: float | None = None
    #: The user's own, with their secrets filled in.
    headers: dict[str, str] = field(default_factory=dict)
    proxy: Proxy | None = None


class ServiceWorkload(Workload):
    """Define the requests that the harness sends to servers.

    The harness starts a server for each round, and stops it after `visit`. The workload times the requests itself.
    """

    shape = "service"
    works_in_steps = False
    takes_endpoints = True

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        return "bf16"

    @abstractmethod
    def weights(self, params: dict[str, Any], progress: Progress) -> Weights:
        """Fetch what a built-in engine loads."""

    @abstractmethod
    def visit(
        self, server: Server, params: dict[str, Any], trial: Trial, answers: bool, grade: bool, turns: int
    ) -> Iterator[None]:
        """Load the server and fill in `trial`, if asked with the evidence for either check. Raises ServerError.

        Where `turns` is over 1, send the load in that many pieces, and yield before each with no request under way.
        Other servers run meanwhile. That is asked only of a single closed loop.
        """
