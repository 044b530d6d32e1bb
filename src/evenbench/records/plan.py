"""A study with its defaults resolved and its sweeps expanded."""

from __future__ import annotations

import os
from typing import Any, Literal

from pydantic import Field, model_validator

from evenbench.records import FORMAT, Record, migrations
from evenbench.records.acceptance import Expectation
from evenbench.records.metrics import MetricSpec, spec_of
from evenbench.records.prices import Price
from evenbench.records.sources import Source

Device = Literal["cpu", "cuda", "mps"]
Division = Literal["closed", "open"]
Objective = Literal["latency", "throughput", "cost"]
Precision = Literal["fp32", "tf32", "bf16", "fp16", "int8"]


class Contender(Record):
    name: str
    #: The built-in contender whose runner or environment it uses.
    use: str | None = None
    command: str | None = None
    #: Where its server answers, under which name it knows the model, and the variable that holds its key.
    url: str | None = None
    served_as: str | None = None
    api_key_env: str | None = None
    #: Sent with each request. Each value is a secret's mark.
    headers: dict[str, str] = {}
    #: Of an endpoint's own hardware, in place of the site's.
    price: Price | None = None
    #: Its share of the plan's files.
    files: list[str] = []
    packages: list[str] = []
    #: The version of a project that it runs, from a checkout of its own.
    source: Source | None = None
    python: str | None = None
    image: str | None = None
    runtime: str = "auto"
    mounts: list[str] = []
    #: Its command starts on N of the site's nodes.
    nodes: int = 1
    #: None for a command that chooses for itself.
    device: Device | None = None
    precision: Precision = "fp32"
    threads: int | None = None
    check: Literal["auto", "quality", "none"] = "auto"
    #: True if its command's Python is hooked, so that an unedited script is timed by steps and checked.
    attach: bool = False
    options: dict[str, Any] = {}
    env: dict[str, str] = {}
    #: The comparison's settings, with this contender's own on top.
    params: dict[str, Any] = {}
    #: Why it can't take part.
    skip: str | None = None

    @property
    def devices(self) -> int:
        """How many its workload's setting gives it."""
        count = self.params.get("devices")
        return count if isinstance(count, int) and count > 0 else 1

    @property
    def is_endpoint(self) -> bool:
        """A server that somebody else started."""
        return bool(self.url) and not self.command

    @property
    def is_built_in(self) -> bool:
        return not self.url and not self.command


class Checking(Record):
    """How a stepped workload's work is compared."""

    by: Literal["updates", "outputs"] = "updates"
    #: The precisions that it is calibrated for, on tensors that all name alike. Empty for float32's usual limit.
    tolerances: dict[Precision, float] = {}
    #: True if even a runner works differently while checked, as without dropout.
    needs_own_trial: bool = False


class Comparison(Record):
    """One workload at one setting on one site, with its contenders. The first is the baseline."""

    id: str
    #: None when commands are compared without a workload.
    workload: str | None
    #: The installed workload that it is based on.
    use: str | None
    family: str | None
    site: str
    params: dict[str, Any]
    #: The settings that tell it from the study's other comparisons.
    swept: list[str] = []
    #: The settings that are the workload's, and not a script's.
    workload_keys: list[str] = []
    #: Those of them whose fields say that they don't define the work.
    not_work: list[str] = Field(
        default_factory=lambda stored: migrations.not_work_of(stored.get("use"), stored.get("family"))
    )
    contenders: list[Contender]
    #: In a diff of several contenders: the one whose two versions these are.
    subject: str | None = None
    quality_metric: str = "accuracy"
    quality_target: float | None = None
    quality_margin: float = 0.01
    #: True if the user gave that margin. It then holds in place of the baseline's scatter over seeds.
    has_given_margin: bool = False
    #: How far above chance a baseline must be for a match with it to mean anything. None for a fifth of the way up.
    quality_floor: float | None = None
    #: The name of one of `evenbench.shapes`.
    shape: str = "stepped"
    #: Those that its workload declares.
    metrics: list[MetricSpec] = []
    #: The settings that may name the user's files, the data first.
    path_keys: list[str] = ["data"]
    #: True if its field quotes samples or tokens a second beside the step time.
    shows_rate: bool = False
    checking: Checking = Checking()
    #: In the `open` one each contender trains its own net, and they race to the target.
    division: Division = "closed"
    #: In a tune of a script: the steps of the job that the user means to run, if not those of its trials.
    job_steps: int | None = None

    @model_validator(mode="after")
    def _with_later_settings(self) -> Comparison:
        for key, value in migrations.LATER_SETTINGS.get(self.use or "", {}).items():
            if key not in self.workload_keys:
                self.workload_keys.append(key)
                for params in (self.params, *(contender.params for contender in self.contenders)):
                    params.setdefault(key, value)
        return self

    @property
    def title(self) -> str:
        settings = ", ".join(f"{key}={self.params.get(key)}" for key in self.swept)
        name = self.workload or "commands"
        if self.division == "open":
            name += ", open division"
        if self.subject:
            name += f", {self.subject}"
        return f"{name} ({settings})" if settings else name

    @property
    def work_keys(self) -> list[str]:
        """The workload's settings that define the work, but for its files, which count by their hashes."""
        return [key for key in self.workload_keys if key not in self.not_work and key not in self.path_keys]

    def metric(self, name: str) -> MetricSpec:
        return spec_of(name, self.metrics)

    @property
    def has_loss_as_quality(self) -> bool:
        """True if its quality is better when lower. A grader's is better when higher, unless declared otherwise."""
        return self.metric(self.quality_metric).better == "lower"

    def reaches_target(self, quality: float) -> bool:
        if self.quality_target is None:
            return False
        return quality <= self.quality_target if self.has_loss_as_quality else quality >= self.quality_target


class Diff(Record):
    """The gate on each comparison's second contender, against its first."""

    threshold: float
    memory_threshold: float
    #: Set if they differ in the release of this package.
    package: str | None = None


class Tune(Record):
    """A search for the best variant of the one contender."""

    objective: Objective = "latency"
    max_p99_s: float | None = None
    max_memory_bytes: int | None = None
    #: The built-in contenders that it may try. Empty for all.
    runtimes: list[str] = []


class Plan(Record):
    name: str
    #: Where commands run.
    folder: str
    comparisons: list[Comparison]
    #: The user's files to copy into the run, relative to `folder` where they lie under it.
    files: list[str] = []
    seed: int = 0
    #: None for the default, which never cuts a fixed number of `rounds` short.
    budget_s: float | None = None
    #: None for adaptive stopping, and 0 for no timing rounds.
    rounds: int | None
    full_rounds: int = 1
    #: None for the default, past which a batch workload's job may go on while it is busy.
    timeout_s: float | None = None
    turns: Literal["auto", "all", "off"] = "auto"
    margin: float = 0.03
    #: If set, rounds go on until each speed-up's interval is this narrow on either side.
    interval: float | None = None
    #: By comparison, once `resume` has added to the budget.
    budgets_s: dict[str, float] = {}
    memory_limit_bytes: int | None = None
    profile: bool = False
    why: bool = False
    diff: Diff | None = None
    tune: Tune | None = None
    largest_batch: bool = False
    each_node: bool = False
    expect: list[Expectation] = []
    #: By site, for those that have one.
    prices: dict[str, Price] = {}
    #: Set unless it runs on this machine alone. Each site plans `study` for itself, and has a run of its own.
    sites: list[dict[str, Any]] = []
    study: dict[str, Any] = {}
    #: True if other sites run it too, so that even a lone contender leaves evidence of its work.
    has_peers: bool = False

    def portable(self, command: str) -> str:
        """Name the plan's files from its folder, so that the command also runs among copies of them."""
        for name in self.files:
            command = command.replace(os.path.normpath(os.path.join(self.folder, name)), os.path.join(".", name))
        return command

    @property
    def contenders(self) -> list[Contender]:
        return [contender for comparison in self.comparisons for contender in comparison.contenders]

    @property
    def sources(self) -> list[Source]:
        return [contender.source for contender in self.contenders if contender.source]

    @property
    def has_commands(self) -> bool:
        return any(contender.command for contender in self.contenders)

    @property
    def has_only_endpoints(self) -> bool:
        """True if it starts nothing, and only loads servers that somebody else started."""
        return all(contender.is_endpoint for contender in self.contenders)


class AddedBudget(Record):
    """What each comparison may have spent in all, since `resume` added to the budget."""

    budgets_s: dict[str, float]
    #: True if disturbed turns count in the rounds from then on.
    counts_all_turns: bool = False


class GitState(Record):
    commit: str
    branch: str
    #: Files that differed from the commit, or that it lacks.
    changed: list[str] = []


class Manifest(Record):
    """`run.json`: what was asked for, and where. Written once."""

    format: int = FORMAT
    evenbench: str
    created: str
    plan: Plan
    machine: dict[str, Any]
    #: By site, where logs tell of other machines than this one.
    machines: dict[str, dict[str, Any]] = {}
    #: The SHA-256 of each of the plan's files, as the run keeps it.
    file_hashes: dict[str, str] = {}
    #: Of the study's folder.
    git: GitState | None = None
