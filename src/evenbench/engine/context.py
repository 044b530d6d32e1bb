"""Start, end and record one comparison's trials."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from evenbench.engine.attaching import UNTIMED, attach, hook_switches, may_train, trained
from evenbench.engine.channel import Channel
from evenbench.engine.conditions import conditions_for
from evenbench.engine.containers import contained
from evenbench.engine.eager_fallback import fallback_by_switch, fallback_in_log
from evenbench.engine.failures import OutOfMemoryError, TrialError, advice_on_memory, check_for_full_disk
from evenbench.engine.gpus import gpus_of
from evenbench.engine.health import recording_health
from evenbench.engine.logs import kept_log
from evenbench.engine.meters import Meter, meter_classes
from evenbench.engine.multinode.coordinator import NodeCoordinator
from evenbench.engine.multinode.usage import joint_usage
from evenbench.engine.nccl import record_transport
from evenbench.engine.own_version import lead_to_checkout
from evenbench.engine.parents import Parent
from evenbench.engine.probe import CoreSpeeds, probe_s
from evenbench.engine.running_trial import RunningTrial
from evenbench.engine.sampler import Sampler
from evenbench.engine.shell_pipelines import can_watch
from evenbench.engine.tracked_files import TrackedFiles
from evenbench.engine.writes.private_writes import PrivateWrites, private_writes
from evenbench.envs import Environment
from evenbench.projects.checkouts import Checkout
from evenbench.projects.own_code import OwnCode
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.records.trials import Kind, Trial, Usage
from evenbench.store.run_folder import RunFolder
from evenbench.system import machine
from evenbench.system.process.tree import LaunchError, ProcessTree
from evenbench.trial import PROTOCOL
from evenbench.util.files import short_hash, slug
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor
from evenbench.workloads import GradingError, Job, SteppedJob, workloads

#: A socket's path may have about 100 bytes.
MAX_TEMPORARY_PATH = 60


@dataclass
class ComparisonContext:
    """What a shape's rounds need to run trials: the run, the environments, and the means to launch and record."""

    run: RunFolder
    comparison: Comparison
    staged: Path
    progress: Progress
    #: This comparison's share of the budget.
    budget_s: float
    #: The site's other nodes.
    coordinator: NodeCoordinator | None = None
    environments: dict[str, Environment | None] = field(default_factory=dict)
    #: Of the contenders from git.
    checkouts: dict[str, Checkout] = field(default_factory=dict)
    #: None where no trial is stored that an edit could spoil.
    tracked_files: TrackedFiles | None = None
    #: What each built-in engine loads.
    weights: dict[str, Path] = field(default_factory=dict)
    #: By contender: the `model` of its job file, where its shape has prepared one.
    prepared: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: True if every node's output is kept whole, to be read.
    keeps_whole_logs: bool = False
    #: The contenders of the round that is running. Empty for all.
    entrants: list[str] = field(default_factory=list)
    #: By contender, while its timing trials are forked.
    parents: dict[str, Parent] = field(default_factory=dict)
    core_speeds: CoreSpeeds = field(default_factory=CoreSpeeds)
    _jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def plan(self) -> Plan:
        return self.run.manifest.plan

    @property
    def index(self) -> TrialIndex:
        """The trials that are stored now."""
        return TrialIndex(self.comparison, self.run.trials)

    @property
    def scratch(self) -> Path:
        path = self.run.scratch(self.comparison.id)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def output_of(self, contender: Contender) -> Path:
        """Return where a whole job writes its result."""
        return self.scratch / f"output-{short_hash(contender.name)}"

    def folder_of(self, contender: Contender) -> Path:
        """Return where its command runs."""
        checkout = self.checkouts.get(contender.name)
        return checkout.cwd if checkout else Path(self.plan.folder)

    def close_parents(self) -> None:
        while self.parents:
            self.parents.popitem()[1].close()

    def initial_weights(self, job: Job | None, seed: int) -> Path:
        """Return the workload's own, or else the file that the contenders share."""
        return (isinstance(job, SteppedJob) and job.initial_weights) or self.start_file(seed)

    def start_file(self, seed: int) -> Path:
        """Return where the first script to call `trial.start` leaves its weights."""
        return self.scratch / f"start-{seed}.safetensors"

    def node_log(self, trial: Trial, node: int) -> Path:
        """Return where all of a node's output is kept, if it is to be read."""
        return self.run.path / "logs" / trial.id / f"node-{node}.log.gz"

    def job(self, contender: Contender, seed: int) -> Job | None:
        """Return the workload's inputs for a seed, which are written once. None for commands without a workload."""
        if self.comparison.use is None:
            return None
        key = f"{seed}-{short_hash(contender.params)}"
        if key not in self._jobs:
            for old in [old for old in self._jobs if not old.startswith(f"{seed}-")]:
                del self._jobs[old]
                shutil.rmtree(self.scratch / old)
            (self.scratch / key).mkdir(exist_ok=True)
            self._jobs[key] = workloads()[self.comparison.use].job(contender.params, seed, self.scratch / key)
        return self._jobs[key]

    def new_trial(self, contender: Contender, kind: Kind, number: int, seed: int) -> Trial:
        name = f"{slug(self.comparison.id)}.{slug(contender.name)}.{kind}-{number}.{uuid.uuid4().hex[:8]}"
        return Trial(
            id=name,
            comparison=self.comparison.id,
            contender=contender.name,
            kind=kind,
            round=number,
            seed=seed,
            entrants=self.entrants,
            started=datetime.now(UTC).isoformat(timespec="microseconds"),
        )

    @contextmanager
    def recording(self, trials: list[Trial], has_own_cores: bool = True) -> Iterator[None]:
        """Store the trials that run inside, with what else the machine did meanwhile.

        For a server that somebody else started, other programs may be the very thing that is measured.
        """
        if self.tracked_files:
            self.tracked_files.check_before_trials()
        cores = machine.usable_cores()
        started = time.monotonic()
        others_before_s = machine.busy_seconds(cores) - self._own_cpu_s()
        throttled = machine.throttled_seconds()
        with recording_health(self.comparison, trials):
            yield
        elapsed = time.monotonic() - started
        others = machine.busy_seconds(cores) - self._own_cpu_s() - others_before_s
        others -= sum(trial.usage.helpers_cpu_s or 0 for trial in trials)
        wrote = self.tracked_files.check_after_trials() if self.tracked_files else []
        for trial in trials:
            trial.wrote = wrote
            trial.probe_s = probe_s() if has_own_cores else None
            trial.spent_s = elapsed / len(trials)
            trial.other_load = max(0.0, others / elapsed) if has_own_cores else None
            trial.throttled_s = (machine.throttled_seconds() - throttled) / len(trials)
            if trial.failure:
                if trial.out_of_memory:
                    trial.failure += f". {advice_on_memory(self.contender_of(trial).params.get('batch_size'))}"
                check_for_full_disk(trial.failure, self.run.path, Path(tempfile.gettempdir()))
        for trial in trials:
            self.run.add_trial(trial)
            # A lone contender's failure ends the run, whose results then give the cause.
            if trial.failure and len(self.plan.contenders) > 1:
                subject = f"{trial.contender} is skipped:" if trial.unavailable else trial.contender
                self.progress.warn(f"{subject} {redactor.redact(trial.failure)}")

    def _own_cpu_s(self) -> float:
        """Return the CPU time of the harness, of every tree that it has ended, and of the parents that wait."""
        return sum(os.times()[:4]) + sum(parent.tree.total_cpu_s() for parent in self.parents.values())

    def contender_of(self, trial: Trial) -> Contender:
        return next(contender for contender in self.comparison.contenders if contender.name == trial.contender)

    @contextmanager
    def launch(
        self,
        contender: Contender,
        trial: Trial,
        switches: Mapping[str, Any] | None = None,
        given: Mapping[str, object] | None = None,
    ) -> Iterator[RunningTrial]:
        """Start a trial on all its nodes, and end it on the way out.

        The `switches` go into its job file. What is `given` becomes `EVENBENCH_` variables, for commands that read
        no job file.
        """
        env = {f"EVENBENCH_{name.upper()}": str(value) for name, value in (given or {}).items()}
        meters = self.meters(contender, trial)
        coordinator = self.coordinator if contender.nodes > 1 else None
        index = self.index
        is_attached = contender.attach and (trial.kind in UNTIMED or may_train(index, contender))
        contender = contender.model_copy(update={"attach": is_attached})
        switches = {**hook_switches(index, contender), **(switches or {})}
        request = {"trial": trial.model_dump(mode="json"), "switches": switches, "env": env}
        request["changes"] = contender.model_dump(mode="json", include={"params", "precision", "attach"})
        if coordinator:
            env = env | coordinator.variables(contender.nodes)
        start = self.start_file(trial.seed)
        had_start = start.exists()
        node_log = partial(self.node_log, trial)
        own_code = OwnCode(contender.name, contender.command or "", self.checkouts.get(contender.name))
        with self.scratch_for(trial) as scratch, closing(Channel(scratch / "socket")) as channel:
            with (
                self.spawn(contender, trial, scratch, switches, env) as tree,
                coordinator.launch(request, env, start, scratch, node_log)
                if coordinator
                else nullcontext() as other_nodes,
            ):
                sampler = Sampler(meters, tree) if meters else None
                running = RunningTrial(trial, tree, channel, scratch / "log", sampler, self.plan.timeout_s, other_nodes)
                running.own_code = own_code
                try:
                    yield running
                finally:
                    if coordinator:
                        record_transport(trial, scratch)
                if trial.kind in ("check", "full") and not trial.failure:
                    own_code.conclude()
                    trial.own_modules = sorted(own_code.modules)
                if sampler and not tree.exit:
                    sampler.sample()
                trial.eager_fallback = fallback_in_log(scratch / "log") or trial.eager_fallback
            if sampler:
                trial.usage = sampler.usage()
        trial.made_start = start.exists() and not had_start
        if other_nodes:
            trial.usage = joint_usage([trial.usage, *other_nodes.usages], was_graded=bool(trial.grades))
            trial.notes.append(f"ran on {contender.nodes} nodes")
        if trial.used_other_machines:
            trial.usage = Usage(helpers_cpu_s=trial.usage.helpers_cpu_s)
        environment = self.environments[contender.name]
        if environment and environment.image:
            trial.notes.append(
                f"ran under {environment.image.runtime}, whose own start is in its start-up, wall time and memory"
            )
            if environment.image.has_daemon:  # The tree held only the client.
                of_gpus = {"peak_gpu_memory_bytes", "energy_j", "shared_gpus"}
                trial.usage = Usage(**trial.usage.model_dump(include=of_gpus))

    @contextmanager
    def scratch_for(self, trial: Trial, node: int = 0) -> Iterator[Path]:
        """Make a folder for its job file, its `socket` and its `log`, which is kept."""
        short = len(os.fsencode(tempfile.gettempdir())) <= MAX_TEMPORARY_PATH
        trial.log = f"logs/{trial.id}.log"
        whole = self.node_log(trial, node) if self.keeps_whole_logs else None
        with (
            tempfile.TemporaryDirectory("", "evenbench-", None if short else "/tmp", True) as folder,
            kept_log(Path(folder, "log"), self.run.path / trial.log, whole),
        ):
            yield Path(folder)

    @contextmanager
    def spawn(
        self, contender: Contender, trial: Trial, scratch: Path, switches: Mapping[str, Any], env: dict[str, str]
    ) -> Iterator[ProcessTree]:
        """Start a trial's process tree on this node, and end it on the way out."""
        job = self.job(contender, trial.seed)
        has_trained = any(map(trained, (trial, *self.index.all_of(contender))))
        contender = redactor.restored(contender).model_copy(update={"name": contender.name})
        study = self.folder_of(contender)
        if contender.command and contender.name in self.checkouts:
            contender.command = self.checkouts[contender.name].command_here(contender.command)
        # Only the first node learns whether a command trained.
        may_apply = not has_trained and not contender.source and (contender.nodes == 1 or self.coordinator is not None)
        # What is written to the rest of an image is lost with its container.
        reached = {study, *self._folders(contender, job)} if contender.image else {Path("/")}
        applied = reached if may_apply else set()
        with (
            private_writes(contender, trial, study, self.scratch, scratch, has_trained) as writes,
            self._start(contender, trial, job, scratch, switches, env, writes) as tree,
            writes.settling(tree, applied) if writes else nullcontext(),
        ):
            yield tree

    def _start(
        self,
        contender: Contender,
        trial: Trial,
        job: Job | None,
        scratch: Path,
        switches: Mapping[str, Any],
        env: dict[str, str],
        writes: PrivateWrites | None,
    ) -> ProcessTree:
        environment = self.environments[contender.name]
        as_run = contender.model_copy(update={"command": writes.command()}) if writes else contender
        conditions = conditions_for(as_run, self.comparison.family, environment, self.staged, scratch)
        checkout = self.checkouts.get(contender.name)
        project = lead_to_checkout(conditions.env, checkout, environment) if checkout else None
        if contender.attach or checkout:
            attach(conditions.env, self.staged, scratch, trial.seed, in_image=bool(contender.image))
        trial.facts = conditions.facts() | {"precision": contender.precision}
        if gpus := gpus_of(contender, self.comparison.family):
            trial.facts["gpus"] = [gpu.name for gpu in gpus]
        conditions.env.update(env)
        trial.eager_fallback = fallback_by_switch(contender, conditions.env, self.folder_of(contender))
        if not can_watch(contender.command or ""):
            trial.notes.append("its shell syntax could not be read, so only a pipeline's last stage can fail it")
        fields = self._job_fields(contender, trial, job)
        fields |= {"socket": scratch / "socket", "threads": len(conditions.cores), "project": project, **switches}
        if writes:
            fields["writes"] = writes.prepare(conditions.env, self.staged)
        if writes and checkout:
            conditions.argv[:] = writes.guarded(conditions.argv, conditions.env, checkout.root, self.staged)
        (scratch / "job.json").write_text(json.dumps(fields, default=str), encoding="utf-8")
        # A runner starts in an empty folder, so that a user's `jax.py` can't shadow the framework.
        cwd = self.folder_of(contender) if contender.command else scratch
        if environment and environment.image:
            folders = self._folders(contender, job) | ({writes.folder} if writes else set())
            conditions = contained(conditions, environment.image, contender, scratch, cwd, folders)
        try:
            return ProcessTree(
                conditions.argv,
                conditions.env,
                cwd,
                scratch / "log",
                conditions.cores,
                scratch,
                conditions.removal,
                # A container does its own waiting, and what its runtime leaves behind is no work.
                awaits_orphans=bool(contender.command) and not conditions.removal,
                private=writes.folder if writes else None,
                view=writes.view() if writes else None,
            )
        except LaunchError as error:
            raise TrialError(f"could not be started: {error}") from None

    def _folders(self, contender: Contender, job: Job | None) -> set[Path]:
        """Return what a trial reads and writes beside the study's folder and the cache."""
        outside = [Path(os.path.normpath(Path(self.plan.folder, name))) for name in contender.files if name[:2] == ".."]
        folders = {self.scratch, *(file.parent for file in outside)}
        folders |= {Path(path) for path in contender.mounts}
        if contender.source and os.path.isdir(contender.source.repository):  # Its checkout's data lies there.
            folders.add(Path(contender.source.repository))
        inputs = job.inputs.values() if job else ()
        models = [path for path in inputs if Path(path).is_dir() and not Path(path).is_relative_to(self.scratch)]
        if contender.name in self.weights:
            models.append(self.weights[contender.name])
        for model in map(Path, models):  # A hub's cache keeps a model's files elsewhere, behind links.
            folders |= {model, *(file.resolve().parent for file in model.glob("*") if file.is_symlink())}
        return folders

    def meters(self, contender: Contender, trial: Trial) -> list[Meter]:
        """Make this node's meters for a trial. There are none while steps are timed in turns."""
        if trial.kind in ("timing", "tail", "why"):
            return []
        gpus = gpus_of(contender, self.comparison.family)
        limit = self.plan.memory_limit_bytes or int(0.95 * machine.available_memory_bytes())
        return [meter_class(gpus, limit) for meter_class in meter_classes()]

    def _job_fields(self, contender: Contender, trial: Trial, job: Job | None) -> dict[str, Any]:
        start = self.initial_weights(job, trial.seed)
        return {
            "v": PROTOCOL,
            "id": trial.id,
            "kind": trial.kind,
            "nodes": contender.nodes,
            "seed": trial.seed,
            "checking": False,
            "attach": contender.attach,
            "is_tuned": bool(self.plan.tune),
            "params": contender.params,
            "device": contender.device,
            "precision": contender.precision,
            "options": contender.options,
            "spec": job.spec if job else {},
            "inputs": job.inputs if job else {},
            "model": self.prepared.get(contender.name),
            "output": self.output_of(contender),
            "start": start,
            "record_start": not start.exists(),
        }


@contextmanager
def noting_failure(trial: Trial) -> Iterator[None]:
    """Record a contender's failure in its trial, and go on."""
    try:
        yield
    except TrialError as error:
        trial.failure = str(error)
        trial.out_of_memory = isinstance(error, OutOfMemoryError)
    except GradingError as error:
        trial.failure = f"can't be graded: {error}"
