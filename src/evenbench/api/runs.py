"""The main jobs, for Python and for the command line."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from evenbench.analysis.runs import Analysis
from evenbench.errors import EvenbenchError, InputError
from evenbench.pipeline.added_budget import add_budget
from evenbench.pipeline.local_run import (
    check_nothing_changed,
    complete_here,
    explain_os_error,
    manifest_for,
    store_results,
)
from evenbench.records.gates import DiffOutcome
from evenbench.records.launches import SiteStatus, State
from evenbench.records.plan import Manifest, Plan
from evenbench.records.tuning import Tuning
from evenbench.report import tidy
from evenbench.shapes import analyse, report_of
from evenbench.store import origin
from evenbench.store.bucket import TakenOverError
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import parts_of
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, Source, document_for, document_for_load
from evenbench.util import cache
from evenbench.util.progress import Progress

#: True, or a function that is shown what would be done, and decides.
Consent = bool | Callable[[list[str]], bool]


@dataclass(frozen=True)
class Run:
    """A run, finished or not, with what it shows."""

    path: Path
    # A notebook would print every trial.
    manifest: Manifest = field(repr=False)
    analysis: Analysis = field(repr=False)

    @property
    def results(self) -> list[dict[str, Any]]:
        """The rows, as `--json` prints them."""
        return [row.result.model_dump(mode="json") for row in self.analysis.rows]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The results as flat records, for `pandas.DataFrame`."""
        return tidy.summaries(self.analysis)

    @property
    def samples(self) -> list[dict[str, Any]]:
        """One flat record per raw measurement."""
        return list(tidy.samples(report_of(self.analysis)))

    @property
    def ok(self) -> bool:
        """False if a contender or a site failed or did different work, nothing ran, or a gate did not pass."""
        return self.analysis.ok

    @property
    def diff(self) -> DiffOutcome | None:
        """What a diff's gates found."""
        return self.analysis.diff

    @property
    def recommended(self) -> str | None:
        """The contender that a tune recommends, which is its baseline if nothing beats that."""
        return self.tuning.recommended if self.tuning else None

    @property
    def tuning(self) -> Tuning | None:
        """How a tune came to that, with the gain and the lines that put it to use."""
        return self.analysis.tuning

    @property
    def exit_status(self) -> int:
        return self.analysis.exit_status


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
    attach: bool | None = None,
    yes: Consent = False,
    progress: Progress | None = None,
) -> Run:
    """Run a study, given as a file's path, a mapping, or the names of workloads. A paid or large launch needs `yes`."""
    flags = {"rounds": rounds, "budget": budget, "timeout": timeout, "turns": turns, "price": price}
    flags["attach"] = attach
    plan = make_plan(document_for(Request(study, contenders, commands, settings, sites, flags)))
    return run_plan(plan, out, progress or Progress(), yes)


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
    return run_plan(plan, out, progress or Progress())


def run_plan(plan: Plan, out: str | os.PathLike[str] | None, progress: Progress, yes: Consent = False) -> Run:
    if plan.sites:
        from evenbench.remote.sites.nodes import spread
        from evenbench.remote.sites.offers import offers

        plan = spread(plan)
        costs = offers(plan)
        if costs and not is_agreed(yes, costs):
            raise InputError("nothing was launched, as nobody agreed to its cost and size. To agree, give --yes.")
    folder = None if out is None else Path(out)
    if plan.diff and not folder:  # It leaves the user's checkout as it was.
        folder = cache.home() / "runs" / f"{datetime.now():%Y%m%d-%H%M%S}-diff-{uuid.uuid4().hex[:4]}"
    return complete(RunFolder.create(manifest_for(plan), folder), progress)


def is_agreed(yes: Consent, actions: list[str]) -> bool:
    return yes(actions) if callable(yes) else yes


def resume(
    path: str | os.PathLike[str],
    progress: Progress | None = None,
    *,
    budget: str | float | None = None,
    turns: str | None = None,
) -> Run:
    """Run the trials that an interrupted run still lacks. A `budget` is added, and spent on its open verdicts.

    With `turns="all"`, the rounds of that budget count disturbed turns too.
    """
    if turns is not None and (turns != "all" or budget is None):
        raise InputError("a run can go on only with `--turns all`, and needs time for that, as in: --budget 2m")
    folder = RunFolder(Path(path))
    if folder.complete and budget is None:
        folder.publish()
        return _analysed(folder)
    if folder.manifest.machines:
        raise InputError("this run was being read from logs. `evenbench analyze` reads them again.")
    if not folder.manifest.plan.sites:
        check_nothing_changed(folder)
    if budget is not None:
        add_budget(folder, budget, counts_all_turns=turns == "all")
    return complete(folder, progress or Progress())


def open_run(path: str | os.PathLike[str]) -> Run:
    """Read a run's folder or zip file, finished or not. Nothing in it is executed."""
    return _analysed(RunFolder(Path(path)))


def status(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Say how a run stands on each site, and bring the sites' new records back."""
    folder = RunFolder(Path(path))
    if not folder.manifest.plan.sites:
        state: State = "done"
        if not folder.complete:
            state = "running" if folder.is_being_written() else "cancelled"
        words = "`evenbench resume` goes on with it" if state == "cancelled" else ""
        site = folder.stored().site
        return [SiteStatus(site=site, kind="local", state=state, words=words, trials=len(folder.trials)).model_dump()]
    from evenbench.remote.sites import dispatch

    return [site.model_dump() for site in dispatch.statuses(folder)]


def cancel(path: str | os.PathLike[str], sites: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Stop a run's jobs on these sites or on all, keep their finished trials, and leave nothing there."""
    folder = RunFolder(Path(path))
    if not folder.manifest.plan.sites:
        if folder.is_being_written():
            raise InputError(f"{folder.origin} runs on this machine, in a command of its own. Press Ctrl-C there.")
        return status(path)
    from evenbench.remote.sites import dispatch

    return [site.model_dump() for site in dispatch.cancel(folder, sites)]


def complete(folder: RunFolder, progress: Progress) -> Run:
    """Run what a run lacks, here or on its sites. An interruption or an error says how to go on."""
    go_on = f"The finished trials are kept. To go on: evenbench resume {folder.quoted_path}"
    if has_sites := bool(folder.manifest.plan.sites):
        progress.line(f"To follow the sites' jobs from another terminal: evenbench status {folder.quoted_path}")
        go_on = f"Jobs on the sites go on. To follow them: evenbench resume {folder.quoted_path}"
        go_on += f"\nTo stop them: evenbench cancel {folder.quoted_path}"
    try:
        analysis = _complete_sites(folder, progress) if has_sites else complete_here(folder, progress)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(go_on) from None
    except OSError as error:
        raise EvenbenchError(f"{explain_os_error(error)}. {go_on}") from None
    except (InputError, TakenOverError):
        raise
    except EvenbenchError as error:
        raise EvenbenchError(f"{error}\n{go_on}") from None
    return Run(folder.origin, folder.manifest, analysis)


def _complete_sites(folder: RunFolder, progress: Progress) -> Analysis:
    from evenbench.remote.sites.dispatch import complete_sites

    with folder.writing():
        parts = parts_of(folder, complete_sites(folder, progress))
        analysis = analyse(parts)
        # While a job may be left on a site, `resume` has work to do.
        store_results(folder, analysis, is_complete=all(part.complete and not part.trouble for part in parts))
        for part in parts:
            if part.folder:
                origin.remember(part.folder)
    return analysis


def _analysed(folder: RunFolder) -> Run:
    return Run(folder.origin, folder.manifest, analyse(parts_of(folder)))
