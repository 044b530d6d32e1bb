"""The beginning and the end of a run on this machine: its manifest, and its results and pages."""

from __future__ import annotations

import errno
import os
from datetime import UTC, datetime

from evenbench import __version__
from evenbench.analysis.rows import MACHINE_IDENTITY
from evenbench.analysis.runs import Analysis
from evenbench.engine.multinode.coordinator import NodeCoordinator
from evenbench.engine.tracked_files import TrackedFiles
from evenbench.errors import InputError
from evenbench.pipeline.schedule import complete_run
from evenbench.records.plan import Manifest, Plan
from evenbench.shapes import analyse, report_of
from evenbench.store import origin, user_files
from evenbench.store.git import git_state
from evenbench.store.run_folder import RunFolder
from evenbench.system import machine
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor


def manifest_for(plan: Plan) -> Manifest:
    return Manifest(
        evenbench=__version__,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        plan=plan,
        machine=machine.describe(),
        file_hashes=user_files.hashes_of(plan),
        git=git_state(plan) if plan.has_commands else None,
    )


def complete_here(folder: RunFolder, progress: Progress, coordinator: NodeCoordinator | None = None) -> Analysis:
    """Run the missing trials, and finish the run."""
    with folder.writing():
        busy_cores = None if folder.manifest.plan.has_only_endpoints else machine.busy_now()
        if busy_cores:
            progress.warn(f"The machine is busy: other programs use {busy_cores:.1f} cores. Figures will be noisier.")
        complete_run(folder, progress, coordinator)
        analysis = finish(folder)
        origin.remember(folder.path)
    return analysis


def finish(folder: RunFolder) -> Analysis:
    """Analyse a run that has all its trials, and store its results and pages."""
    stored = folder.stored()
    stored.complete = True
    analysis = analyse([stored])
    store_results(folder, analysis, is_complete=True)
    return analysis


def store_results(folder: RunFolder, analysis: Analysis, is_complete: bool) -> None:
    from evenbench.report.html import pages  # Jinja is slow to import, and the first trial should not wait for it.

    results = analysis.results.model_copy(update={"complete": is_complete})
    folder.finish(results, pages(report_of(analysis), folder.origin))


def check_nothing_changed(folder: RunFolder) -> None:
    """Raise InputError unless new trials would match the run's old ones."""
    manifest = folder.manifest
    here = machine.describe()
    for key in MACHINE_IDENTITY:
        then = manifest.machine.get(key)
        if here[key] != then:
            raise InputError(
                f"this run began with {key} {then}, but here it is {here[key]}. Resume it there, or start a new one."
            )
    redactor.restored(manifest.plan)  # Says which secret is missing before anything runs.
    TrackedFiles(folder)  # Refuses an edited one.
    if manifest.plan.has_commands and not os.path.isdir(manifest.plan.folder):
        raise InputError(f"the study's commands run in {manifest.plan.folder}, which is gone. Restore it.")


def explain_os_error(error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return f"the disk is full ({error}). Free some space" if is_full else f"{error}. Mend that"
