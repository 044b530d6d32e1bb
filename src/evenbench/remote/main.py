"""The engine's entry on a site: plan the shipped study for this machine, and run or prepare it."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from evenbench.engine.multinode.coordinator import TOKEN, NodeCoordinator
from evenbench.engine.multinode.node_worker import follow
from evenbench.errors import EvenbenchError
from evenbench.pipeline.local_run import check_nothing_changed, complete_here, explain_os_error, manifest_for
from evenbench.pipeline.schedule import prepare_run
from evenbench.records.launches import NO_GPU_FOUND, RemoteRunSpec, lock_key
from evenbench.records.plan import Manifest, Plan
from evenbench.remote.agent.layout import AGENT_CONFIG, RUN_SPEC, UPLOADS
from evenbench.remote.agent.supervisor import MARK
from evenbench.store import user_files
from evenbench.store.listing import MANIFEST
from evenbench.store.run_folder import RunFolder
from evenbench.study.document import Document
from evenbench.study.plan import make_plan
from evenbench.system import machine
from evenbench.util.files import write_atomically
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

STATUS_S = 1.0


class AgentProgress(Progress):
    """Send progress to the agent, which reads this process's output."""

    _told_at = 0.0
    _told = ""

    def status(self, text: str) -> None:
        words = "".join(filter(str.isalpha, text))  # Counts change often, and can wait.
        if words != self._told or time.monotonic() - self._told_at > STATUS_S:
            self._told_at = time.monotonic()
            self._told = words
            self.say("status", self.with_time_left(text))

    def line(self, text: str) -> None:
        self.say("line", text)

    def warn(self, text: str) -> None:
        self.say("line", f"warning: {text}")

    def say(self, kind: str, text: str) -> None:
        print(f"\n{MARK}{kind} {json.dumps(redactor.redact(text))}", flush=True)


@contextmanager
def planned(spec: RemoteRunSpec, job: Path, place: Path) -> Iterator[Manifest]:
    """Plan the study for this machine.

    The user's scripts lie under `place` meanwhile, and no longer, since they have their secrets back.
    """
    whole = spec.manifest
    study = whole.plan.study
    shutil.rmtree(place, ignore_errors=True)
    try:
        folder = Path(whole.plan.folder) if spec.in_place else user_files.restore_files(whole, job, place)
        uploads = job.parents[1] / UPLOADS
        user_files.map_data(
            study, whole.plan, lambda text: str(uploads / spec.data[text]) if text in spec.data else text
        )
        study["sites"] = [{"name": spec.site}]
        plan = make_plan(Document(study, whole.plan.name, folder), spec.nodes, whole.plan)
        if spec.needs_gpu:
            check_no_fallback(plan, study["contenders"])
        for source in plan.sources:
            source.archive = source.archive and str(uploads / source.archive)
        plan.has_peers = whole.plan.has_peers
        if spec.only_spanning:
            for comparison in plan.comparisons:
                comparison.contenders = [contender for contender in comparison.contenders if contender.nodes > 1]
        plan.prices = {site: price for site, price in whole.plan.prices.items() if site == spec.site}
        yield manifest_for(plan).model_copy(update={"git": whole.git})
    finally:
        shutil.rmtree(place, ignore_errors=True)


def check_no_fallback(plan: Plan, declared: list[dict[str, Any]]) -> None:
    """Refuse to test the CPU, unasked, in place of GPUs that NVML does not list."""
    is_asked_for = any("cpu" in str(contender.get("device")) for contender in declared)
    on_cpu = [contender.name for contender in plan.contenders if contender.device == "cpu"]
    if on_cpu and not is_asked_for and "cuda" not in machine.devices():
        raise EvenbenchError(
            f"{on_cpu[0]} would run on the CPU, as NVML does not list these GPUs. Give it `device: cuda`, and a "
            "`python` or an `image` that is built for them"
        )


def opened(spec: RemoteRunSpec, manifest: Manifest, job: Path, out: Path | None) -> RunFolder:
    """Create the run, with the locks that were shipped for it."""
    run = RunFolder.create(manifest, out, job)
    shipped = [contender for comparison in spec.manifest.plan.comparisons for contender in comparison.contenders]
    package_counts = {contender.name: len(contender.packages) for contender in shipped}
    for comparison in manifest.plan.comparisons:
        for contender in comparison.contenders:
            if len(contender.packages) > package_counts.get(contender.name, 0):
                continue  # This machine's driver needs an older build than the one that was locked.
            device = contender.device or machine.devices()[0]
            if lock := spec.locks.get(lock_key(contender.name, comparison.family, device)):
                write_atomically(run.lock_file(contender.name, comparison.family), lock)
    return run


def lead(spec: RemoteRunSpec, job: Path, token: str, progress: Progress) -> None:
    """Run the study as the site's first node, or go on with it."""
    with planned(spec, job, job / "scripts") as manifest, ExitStack() as stack:
        if (job / "run" / MANIFEST).exists():
            run = RunFolder(job / "run")
            if not run.complete:
                check_nothing_changed(run)
        else:
            shutil.rmtree(job / "run", ignore_errors=True)
            run = opened(spec, manifest, job, job / "run")
        coordinator = stack.enter_context(closing(NodeCoordinator(spec.nodes, token))) if spec.nodes > 1 else None
        if not run.complete:
            complete_here(run, progress, coordinator)


def assist(
    spec: RemoteRunSpec, job: Path, verb: str, node: int, leader: str, token: str, progress: AgentProgress
) -> None:
    """Prepare what the study needs, in a run that is not kept. A node other than the first then serves that."""
    with (
        tempfile.TemporaryDirectory(prefix="evenbench-") as scratch,
        planned(spec, job, Path(scratch, "scripts")) as manifest,
    ):
        run = opened(spec, manifest, job, Path(scratch, "run"))
        (run.path / "logs").mkdir(exist_ok=True)
        contexts = prepare_run(run, progress)
        if verb == "run":
            progress.say("joined", "")
            follow(contexts, node, leader, token)
        elif failed := [trial for trial in run.trials if verb == "build" or not trial.unavailable]:
            causes = "; ".join(f"{trial.contender}: {trial.failure}" for trial in failed)
            raise EvenbenchError(f"not all could be prepared. {causes}")


def read_spec(job: Path, is_building: bool = False) -> RemoteRunSpec:
    """Read what the job is to run, and take its secrets from the environment. An image is built without them."""
    spec = RemoteRunSpec.model_validate_json((job / RUN_SPEC).read_bytes())
    # The nodes of a cluster may all have been sent the first one's.
    site = json.loads((job / AGENT_CONFIG).read_bytes())["site"]
    if price := spec.manifest.plan.prices.pop(spec.site, None):
        spec.manifest.plan.prices[site] = price
    spec.site = site
    for name in spec.secrets:
        if name in os.environ or is_building:
            redactor.remember(name, os.environ.get(name, f"<secret:{name}>"))
    return spec


def main(verb: str, folder: str, node: str, leader: str) -> None:
    signal.signal(signal.SIGTERM, stop_once)
    job = Path(folder)
    progress = AgentProgress()
    token = os.environ.pop(TOKEN, "")
    spec = read_spec(job, is_building=verb == "build")
    if verb != "run":
        # A Slurm site with no `gpus` gets whole nodes, which may have some.
        machine.assume_device(spec.device, is_sure=verb == "build")
    if verb == "run" and spec.needs_gpu and "cuda" not in machine.devices() and not machine.has_unlisted_gpu():
        progress.say("node-fault", f"{NO_GPU_FOUND}. Check the node's driver")
        sys.exit(1)
    try:
        if verb == "run" and node == "0":
            lead(spec, job, token, progress)
        else:
            assist(spec, job, verb, int(node), leader, token, progress)
    except (EvenbenchError, OSError, KeyboardInterrupt) as error:
        cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
        progress.say("error", cause or "it was interrupted")
        sys.exit(1)


def stop_once(*_: object) -> None:
    """Interrupt the run, and ignore further signals so that none cuts the clean-up short.

    A scheduler signals every process, and the agent passes the signal on too.
    """
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


if __name__ == "__main__":
    main(*sys.argv[1:])
