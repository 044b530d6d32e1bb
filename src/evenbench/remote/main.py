"""The engine's entry on a site: plans the shipped study for this machine, and runs or prepares it."""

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

import typer

from evenbench.api import runs
from evenbench.cli.output import Json, guarded, print_run
from evenbench.engine.multinode.coordinator import TOKEN, NodeCoordinator
from evenbench.engine.multinode.node_worker import follow
from evenbench.engine.schedule import prepare_run
from evenbench.errors import EvenbenchError
from evenbench.records.launches import RemoteRunSpec, lock_key
from evenbench.records.plan import Manifest
from evenbench.remote.agent.supervisor import MARK
from evenbench.report.live import ConsoleProgress
from evenbench.store import user_files
from evenbench.store.run_folder import MANIFEST, RunFolder
from evenbench.study.document import Document
from evenbench.study.plan import make_plan
from evenbench.system import machine
from evenbench.util.files import write_atomically
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

STATUS_S = 1.0


class AgentProgress(Progress):
    """Speaks to the agent."""

    _told_at, _told = 0.0, ""

    def status(self, text: str) -> None:
        words = "".join(filter(str.isalpha, text))  # Counts change often, and can wait.
        if words != self._told or time.monotonic() - self._told_at > STATUS_S:
            self._told_at, self._told = time.monotonic(), words
            self.say("status", text)

    def line(self, text: str) -> None:
        self.say("line", text)

    def warn(self, text: str) -> None:
        self.say("line", f"warning: {text}")

    def say(self, kind: str, text: str) -> None:
        print(f"\n{MARK}{kind} {json.dumps(redactor.redact(text))}", flush=True)


@contextmanager
def planned(order: RemoteRunSpec, job: Path, place: Path) -> Iterator[Manifest]:
    """The user's scripts lie under `place` meanwhile, and no longer, since they have their secrets back."""
    whole, study = order.manifest, order.manifest.plan.study
    shutil.rmtree(place, ignore_errors=True)
    try:
        folder = Path(whole.plan.folder) if order.in_place else user_files.restore_files(whole, job, place)
        parcels = job.parents[1] / "parcels"
        user_files.map_data(
            study, whole.plan, lambda text: str(parcels / order.data[text]) if text in order.data else text
        )
        study["sites"] = [{"name": order.site}]
        plan = make_plan(Document(study, whole.plan.name, folder), nodes=order.nodes)
        plan.has_peers = whole.plan.has_peers
        if order.only_spanning:
            for comparison in plan.comparisons:
                comparison.contenders = [one for one in comparison.contenders if one.nodes > 1]
        plan.prices = {site: price for site, price in whole.plan.prices.items() if site == order.site}
        yield runs.manifest_for(plan).model_copy(update={"git": whole.git})
    finally:
        shutil.rmtree(place, ignore_errors=True)


def opened(order: RemoteRunSpec, manifest: Manifest, out: Path | None) -> RunFolder:
    run = RunFolder.create(manifest, out)
    for comparison in manifest.plan.comparisons:
        for one in comparison.contenders:
            if lock := order.locks.get(lock_key(one.name, comparison.family, one.device or machine.devices()[0])):
                write_atomically(run.lock_file(one.name, comparison.family), lock)
    return run


def lead(order: RemoteRunSpec, job: Path, token: str, progress: Progress) -> None:
    with planned(order, job, job / "scripts") as manifest, ExitStack() as stack:
        if (job / "run" / MANIFEST).exists():
            if not (run := RunFolder(job / "run")).complete:
                runs.check_nothing_changed(run)
        else:
            shutil.rmtree(job / "run", ignore_errors=True)
            run = opened(order, manifest, job / "run")
        crew = stack.enter_context(closing(NodeCoordinator(order.nodes, token))) if order.nodes > 1 else None
        if not run.complete:
            runs.complete_here(run, progress, crew)


def assist(order: RemoteRunSpec, job: Path, verb: str, node: int, leader: str, token: str, progress: Progress) -> None:
    """Prepare what the study needs, in a run that is not kept. A node other than the first then serves that."""
    with (
        tempfile.TemporaryDirectory(prefix="evenbench-") as scratch,
        planned(order, job, Path(scratch, "scripts")) as manifest,
    ):
        (run := opened(order, manifest, Path(scratch, "run"))).path.joinpath("logs").mkdir(exist_ok=True)
        arenas = prepare_run(run, progress)
        if verb == "run":
            follow(arenas, node, leader, token)
        elif failed := [trial for trial in run.trials if verb == "build" or not trial.unavailable]:
            causes = "; ".join(f"{trial.contender}: {trial.failure}" for trial in failed)
            raise EvenbenchError(f"not all could be prepared. {causes}")


def in_container(order: RemoteRunSpec, job: Path, arguments: list[str]) -> None:
    def run(out: Path | None = None, as_json: Json = False) -> None:
        """Run the study that this image holds."""
        with (
            tempfile.TemporaryDirectory(prefix="evenbench-") as scratch,
            planned(order, job, Path(scratch, "scripts")) as manifest,
            ConsoleProgress() as progress,
        ):
            finished = runs.complete(opened(order, manifest, out), progress)
        print_run(finished, as_json)
        raise typer.Exit(0 if finished.ok else 1)

    (app := typer.Typer(add_completion=False, rich_markup_mode=None)).command()(guarded(run))
    app(arguments, prog_name="IMAGE")


def main(verb: str, folder: str, node: str, leader: str, *arguments: str) -> None:
    signal.signal(signal.SIGTERM, _stop_once)
    job, progress, token = Path(folder), AgentProgress(), os.environ.pop(TOKEN, "")
    order = RemoteRunSpec.model_validate_json((job / "order.json").read_bytes())
    for name in order.secrets:
        if name in os.environ or verb == "build":  # An image is built without them.
            redactor.remember(name, os.environ.get(name, f"<secret:{name}>"))
    if verb == "here":
        in_container(order, job, list(arguments))
    if verb != "run":
        machine.assume_device(order.device)
    try:
        if verb == "run" and order.needs_gpu and "cuda" not in machine.devices():
            raise EvenbenchError("it was given GPUs, but NVML finds none. Check the node's driver")
        if verb == "run" and node == "0":
            lead(order, job, token, progress)
        else:
            assist(order, job, verb, int(node), leader, token, progress)
    except (EvenbenchError, OSError, KeyboardInterrupt) as error:
        progress.say(
            "error", runs.explained(error) if isinstance(error, OSError) else str(error) or "it was interrupted"
        )
        sys.exit(1)


def _stop_once(*_: object) -> None:
    """A scheduler signals every process, and the agent passes it on too. The second must not cut the clean-up."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


if __name__ == "__main__":
    main(*sys.argv[1:])
