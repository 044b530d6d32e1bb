"""What one trial measured. Defaults are factories, as copying them slows the reading of large runs."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import ConfigDict, Field

from evenbench.records import Record
from evenbench.records.causes import Breakdown
from evenbench.records.checks import Check
from evenbench.records.diagnoses import Diagnosis
from evenbench.records.health import Health
from evenbench.records.imported import Imported
from evenbench.records.loads import Service
from evenbench.records.metrics import Better
from evenbench.records.timelines import Timeline

#: A `discarded` one failed in a way that says nothing against its contender, and its note says how.
#: A `tail` makes more calls of a model for its p99, and counts in no verdict.
#: A `repeat` is the first full trial over again, for a diff's gates on memory and on the time outside steps.
Kind = Literal[
    "setup",
    "check",
    "twin",
    "seed",
    "timing",
    "full",
    "repeat",
    "tail",
    "short",
    "undisturbed",
    "profile",
    "why",
    "batch",
    "discarded",
]
Mode = Literal["turns", "sequential"]
#: A leg is disturbed if other programs took this share of its time.
LOST_SHARE = 0.05


class Leg(Record):
    """Timed steps between two pauses."""

    steps: int = Field(gt=0)
    seconds: float = Field(ge=0)
    #: The trial's step count at the leg's end.
    end_step: int
    #: The steps that went before it, to drain a queue and fill the caches, and their time.
    skipped: int = 0
    skipped_s: float = Field(default=0.0, ge=0)
    #: The core time that other programs took from it, those steps included.
    lost_s: float = Field(default=0.0, ge=0)
    #: How many cores it kept busy on average.
    busy_cores: float | None = Field(default=None, ge=0)
    #: True if it is left out, since it lost too much of that, or a rival did on the same steps.
    is_disturbed: bool = False
    #: Where each step is one call of a model: their times, or an even sample of them.
    call_s: list[float] = Field(default_factory=list)

    @property
    def step_s(self) -> float:
        return self.seconds / self.steps

    @property
    def has_waited(self) -> bool:
        return self.lost_s > LOST_SHARE * (self.seconds + self.skipped_s)


class Pace(Record):
    """One rank's mean times over consecutive stretches of a trial."""

    rank: int
    host: str = ""
    step_s: list[float] = Field(min_length=1)
    #: Of work in which it waits for no other rank.
    own_s: list[float] = []


class Grade(Record):
    step: int
    #: Training time so far, compilation included and grading left out.
    train_s: float
    quality: float
    #: What guessing would score.
    chance: float = 0.0
    #: Further scores, by the names of their metrics.
    figures: dict[str, float] = {}


class Usage(Record):
    """What a process tree took of the machine while it ran alone.

    Any meter may add readings, by their metrics' names.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None] = Field(init=False)

    cpu_s: float | None = None
    #: The part of it that processes outside the tree took.
    helpers_cpu_s: float | None = None
    peak_memory_bytes: int | None = None
    peak_gpu_memory_bytes: int | None = None
    gpu_utilization: float | None = None
    energy_j: float | None = None
    #: The most processes of some size at once, as when a loader has workers.
    processes: int = 1
    #: Seconds since the launch, and bytes.
    memory_timeline: list[tuple[float, int]] = Field(default_factory=list)

    def reading(self, metric: str) -> float | None:
        """Return None if nothing was read, as in a run from before the meter existed."""
        value: float | None = getattr(self, metric, None)
        return value


class Loop(Record):
    """What a stepped job said and showed of its training loop."""

    ranks: int = 1
    #: True if evenbench found the loop by itself.
    is_attached: bool = False
    #: How many passes of a script's loop make one update of the weights. All other counts are of updates.
    passes_per_step: int = 1
    has_weights: bool = False
    has_sync: bool = False
    has_predict: bool = False
    total_steps: int | None = None
    #: False when the harness can't stop or sample it, as in a container.
    in_tree: bool = True
    steps: int = 0
    #: Steps that a `break` cut short, by which the count may be too high.
    breaks: int = 0
    batch_size: int | None = None
    tokens_per_sample: int | None = None
    #: Of each rank.
    flops_per_step: float | None = None
    reduced_bytes: int | None = None
    bus_passes: int = 2
    copied_bytes: int | None = None
    #: From the launch to the first step. None unless its process was fresh and started alone.
    startup_s: float | None
    #: False if its first steps give no compile time, as it shared a parent's caches or the cores with rivals.
    compiled_alone: bool = True
    #: The most threads that ran in one leg. None where the system does not say.
    busy_threads: int | None = None
    #: The share of its stretches' time in which it was on a core or waited for one, which may be over 1.
    busy_cores: float | None = None
    #: Of a timing trial: whether its round went on to the job's last step. None in runs that never did that.
    is_whole: bool | None = None
    #: The first steps, one at a time, which hold the compilation.
    warm_up: list[Leg] = Field(default_factory=list)
    #: Uninterrupted steps, with no rival taking turns.
    stretches: list[Leg] = Field(default_factory=list)
    turns: list[Leg] = Field(default_factory=list)
    #: The first step's training loss, and then the mean since the point before, each with its last step.
    losses: list[tuple[int, float]] = Field(default_factory=list)

    def count_in_updates(self, passes_per_step: int) -> None:
        self.passes_per_step = passes_per_step
        self.steps //= passes_per_step
        self.total_steps = self.total_steps and self.total_steps // passes_per_step

    @property
    def train_s(self) -> float:
        return sum(leg.seconds for leg in self.warm_up + self.stretches)


class Trial(Record):
    id: str
    comparison: str
    contender: str
    kind: Kind
    round: int
    seed: int
    mode: Mode = "sequential"
    #: Why the harness did not let it take turns.
    mode_reason: str | None = None
    #: The contenders of its round. Empty for all of them.
    entrants: list[str] = Field(default_factory=list)
    #: The process that it was forked from, whose luck it may share.
    parent: str | None = None
    started: str
    #: Its share of the budget.
    spent_s: float = 0.0
    #: Why it failed.
    failure: str | None = None
    #: True if the cause is what this machine lacks, so that the contender counts as skipped.
    unavailable: bool = False
    #: True if the cause is that memory ran out. None in the first runs of format 1, which said so only in words.
    out_of_memory: bool | None = None
    #: Relative to the run folder.
    log: str | None = None
    profile: str | None = None
    breakdown: Breakdown | None = None
    #: Of a contender from git: one module of each folder that it imported from its own checkout.
    own_modules: list[str] = Field(default_factory=list)
    #: None unless the job ran to its end. Pauses for the harness are left out.
    wall_s: float | None = None
    #: Only for a job that the harness drives step by step.
    loop: Loop | None = None
    #: Only for a server.
    service: Service | None = None
    #: Only for a job that marks its steps, and for a log.
    timeline: Timeline | None = None
    imported: Imported | None = None
    #: Only for a test of the machine.
    diagnosis: Diagnosis | None = None
    health: Health | None = None
    paces: list[Pace] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    #: How its answers compared with the model's own.
    check: Check | None = None
    grades: list[Grade] = Field(default_factory=list)
    reported: dict[str, float] = Field(default_factory=dict)
    #: Which way is better, for those reported figures of which the script said so.
    better: dict[str, Better] = Field(default_factory=dict)
    #: What a whole job really did, such as its vocabulary's size and its objective.
    work: dict[str, Any] = Field(default_factory=dict)
    #: Where that departs from what was asked.
    notes: list[str] = Field(default_factory=list)
    #: Why `torch.compile` ran code eagerly. It completes a sentence that starts with that name.
    eager_fallback: str | None = None
    #: True if evenbench's hooks were in a framework that it imported.
    was_hooked: bool = False
    #: Why evenbench could not attach to its training. It completes "it ...".
    unattached: str | None = None
    #: The tracked files that it showed to be the commands' own output.
    wrote: list[str] = Field(default_factory=list)
    #: What it wrote to any file or pipe, beside its log and a whole job's result. None if unknown.
    written_bytes: int | None = None
    #: True if it recorded the initial weights of `trial.start`.
    made_start: bool = False
    #: True if it reached the target, so that a shorter job follows it.
    has_shorter: bool = False
    #: True if machines outside its site worked for it, which no meter reads and no site's price covers.
    used_other_machines: bool = False
    #: The conditions that the harness set, and what the contender said of itself.
    facts: dict[str, Any] = Field(default_factory=dict)
    #: Cores that other programs used meanwhile.
    other_load: float | None = None
    throttled_s: float | None = None
    #: What a fixed piece of work took right afterwards.
    probe_s: float | None = Field(default=None, gt=0)

    @property
    def is_on_cpu(self) -> bool:
        return self.facts.get("device", "cpu") == "cpu" and not self.usage.peak_gpu_memory_bytes

    @property
    def ran_out_of_memory(self) -> bool:
        if self.out_of_memory is None:
            return "Try a smaller batch size" in (self.failure or "")
        return self.out_of_memory
