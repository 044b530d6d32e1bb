"""The main jobs, for Python and for the command line."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from evenbench import __version__
from evenbench.analysis.rows import MACHINE_IDENTITY
from evenbench.analysis.runs import Analysis, find
from evenbench.engine.multinode.coordinator import NodeCoordinator
from evenbench.engine.schedule import complete_run
from evenbench.errors import EvenbenchError, InputError
from evenbench.records.launches import SiteStatus, State
from evenbench.records.plan import Manifest, Plan
from evenbench.records.results import Results
from evenbench.report import tidy
from evenbench.store import origin, user_files
from evenbench.store.git import git_state
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import parts_of
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, Source, document_for, document_for_load
from evenbench.system import machine
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

#: True, or a function that is shown what would be done, and decides.
Consent = bool | Callable[[list[str]], bool]


@dataclass(frozen=True)
class Run:
    path: Path
    # A notebook would print every trial.
    manifest: Manifest = field(repr=False)
    findings: Analysis = field(repr=False)

    @cached_property
    def analysis(self) -> Results:
        return self.findings.results

    @property
    def results(self) -> list[dict[str, Any]]:
        """The rows, as `--json` prints them."""
        return [row.model_dump(mode="json") for row in self.analysis.results]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The results as flat records, for `pandas.DataFrame`."""
        return tidy.summaries(self.findings)

    @property
    def samples(self) -> list[dict[str, Any]]:
        """One flat record per raw measurement."""
        return list(tidy.samples(self.findings))

    @property
    def ok(self) -> bool:
        """False if a contender or a site failed or did different work, nothing ran, or an acceptance did not pass."""
        rows = self.analysis.results
        bad = any(row.status == "failed" or row.check.status == "different" for row in rows)
        bad |= any(run.trouble for run in self.findings.runs)
        bad |= bool(self.analysis.acceptance and self.analysis.acceptance.outcome != "pass")
        return not bad and any(row.status == "ok" for row in rows)


def run(
    study: Source = (),
    out: str | os.PathLike[str] | None = None,
    rounds: int | None = None,
    *,
    contenders: Sequence[str] = (),
    commands: Sequence[str] = (),
    settings: Sequence[str] = (),
    budget: str | float | None = None,
    timeout: str | float | None = None,
    turns: str | None = None,
    price: str | float | None = None,
    sites: Sequence[str] = (),
    yes: Consent = False,
    progress: Progress | None = None,
) -> Run:
    """Run a study, given as a file's path, a mapping, or the names of workloads. Renting machines needs `yes`."""
    flags = {"rounds": rounds, "budget": budget, "timeout": timeout, "turns": turns, "price": price}
    plan = make_plan(document_for(Request(study, contenders, commands, settings, sites, flags)))
    return run_plan(plan, None if out is None else Path(out), progress or Progress(), yes)


def load(
    url: str,
    model: str,
    *,
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Load one running server. The settings are the flags of `evenbench load`, with underscores."""
    plan = make_plan(document_for_load(url, model, settings))
    return run_plan(plan, None if out is None else Path(out), progress or Progress())


def run_plan(plan: Plan, out: Path | None, progress: Progress, yes: Consent = False) -> Run:
    if plan.sites:
        from evenbench.remote.sites.nodes import spread
        from evenbench.remote.sites.spending import offers

        plan = spread(plan)
        if (costs := offers(plan)) and not (yes(costs) if callable(yes) else yes):
            raise InputError("nothing was rented or run. To agree to the cost, give --yes.")
    return complete(RunFolder.create(manifest_for(plan), out), progress)


def manifest_for(plan: Plan) -> Manifest:
    return Manifest(
        evenbench=__version__,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        plan=plan,
        machine=machine.describe(),
        file_hashes=user_files.hashes_of(plan),
        git=git_state(plan) if plan.has_commands else None,
    )


def resume(path: str | os.PathLike[str], progress: Progress | None = None) -> Run:
    """Run the trials that an interrupted run still lacks."""
    folder = RunFolder(Path(path))
    if folder.complete:
        folder.publish()
        return _analysed(folder)
    if folder.manifest.machines:
        raise InputError("this run was being read from logs. `evenbench analyze` reads them again.")
    if not folder.manifest.plan.sites:
        check_nothing_changed(folder)
    return complete(folder, progress or Progress())


def open_run(path: str | os.PathLike[str]) -> Run:
    """Read a run's folder or zip file, finished or not. Nothing in it is executed."""
    return _analysed(RunFolder(Path(path)))


def status(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Say how a run stands on each site, and bring the sites' new records back."""
    folder = RunFolder(Path(path))
    if not folder.manifest.plan.sites:
        state: State = "done" if folder.complete else "running" if folder.is_being_written() else "cancelled"
        words = "`evenbench resume` goes on with it" if state == "cancelled" else ""
        site = folder.stored().site
        return [SiteStatus(site=site, kind="local", state=state, words=words, trials=len(folder.trials)).model_dump()]
    from evenbench.remote.sites import dispatch

    return [one.model_dump() for one in dispatch.statuses(folder)]


def cancel(path: str | os.PathLike[str], sites: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Stop a run's jobs on these sites or on all, keep their finished trials, and leave nothing there."""
    folder = RunFolder(Path(path))
    if not folder.manifest.plan.sites:
        if folder.is_being_written():
            raise InputError(f"{folder.origin} runs on this machine, in a command of its own. Press Ctrl-C there.")
        return status(path)
    from evenbench.remote.sites import dispatch

    return [one.model_dump() for one in dispatch.cancel(folder, sites)]


def complete(folder: RunFolder, progress: Progress) -> Run:
    go_on = f"The finished trials are kept. To go on: evenbench resume {folder.quoted_path}"
    if has_sites := bool(folder.manifest.plan.sites):
        progress.line(f"To follow the sites' jobs from another terminal: evenbench status {folder.quoted_path}")
        go_on = f"Jobs on the sites go on. To follow them: evenbench resume {folder.quoted_path}"
        go_on += f"\nTo stop them: evenbench cancel {folder.quoted_path}"
    try:
        return _complete_sites(folder, progress) if has_sites else complete_here(folder, progress)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(go_on) from None
    except OSError as error:
        raise EvenbenchError(f"{explained(error)}. {go_on}") from None
    except InputError:
        raise
    except EvenbenchError as error:
        raise EvenbenchError(f"{error}\n{go_on}") from None


def complete_here(folder: RunFolder, progress: Progress, crew: NodeCoordinator | None = None) -> Run:
    with folder.writing():
        if not folder.manifest.plan.only_visits and (busy := machine.busy_now()):
            progress.warn(f"The machine is busy: other programs use {busy:.1f} cores. Figures will be noisier.")
        complete_run(folder, progress, crew)
        (stored := folder.stored()).complete = True
        finished = Run(folder.origin, folder.manifest, find([stored]))
        folder.finish(finished.analysis, _pages(finished))
        origin.remember(folder.path)
    return finished


def explained(error: OSError) -> str:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return f"the disk is full ({error}). Free some space" if full else f"{error}. Mend that"


def _complete_sites(folder: RunFolder, progress: Progress) -> Run:
    from evenbench.remote.sites.dispatch import complete_sites

    with folder.writing():
        parts = parts_of(folder, complete_sites(folder, progress))
        finished = Run(folder.origin, folder.manifest, find(parts))
        # While a job may be left on a site, `resume` has work to do.
        is_complete = all(part.complete and not part.trouble for part in parts)
        folder.finish(finished.analysis.model_copy(update={"complete": is_complete}), _pages(finished))
        for part in parts:
            if part.folder:
                origin.remember(part.folder)
    return finished


def _pages(run: Run) -> dict[str, str]:
    from evenbench.report.html import pages  # Not before the first trial.

    return pages(run.findings, run.path)


def _analysed(folder: RunFolder) -> Run:
    return Run(folder.origin, folder.manifest, find(parts_of(folder)))


def check_nothing_changed(folder: RunFolder) -> None:
    manifest, here = folder.manifest, machine.describe()
    for key in MACHINE_IDENTITY:
        if here[key] != (then := manifest.machine.get(key)):
            raise InputError(
                f"this run began with {key} {then}, but here it is {here[key]}. Resume it there, or start a new one."
            )
    redactor.restored(manifest.plan)  # Says which secret is missing before anything runs.
    hashes = user_files.hashes_of(manifest.plan)
    for name, sha256 in manifest.file_hashes.items():
        path = Path(manifest.plan.folder, name)
        if hashes.get(name) != sha256:
            raise InputError(
                f"{path} has changed since the run began, so new trials would not match the old. "
                f"Restore it from {folder.path / 'files'}, or start a new run."
            )
    if manifest.plan.has_commands and not os.path.isdir(manifest.plan.folder):
        raise InputError(f"the study's commands run in {manifest.plan.folder}, which is gone. Restore it.")
