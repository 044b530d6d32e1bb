"""Checks a contender on a workload with a short real run, beside a reference."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evenbench.api.conformance.outcomes import Outcome, Subject, cause_of
from evenbench.api.conformance.parts import ANY_FAILURE, missing_settings, short_settings
from evenbench.api.conformance.samples import SAMPLES, FamilySample
from evenbench.api.runs import Run, run_plan
from evenbench.envs.catalog import Definition, contender_registry, definitions
from evenbench.records.checks import Check
from evenbench.store.run_folder import RunFolder
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for
from evenbench.study.schema import ContenderConfig
from evenbench.system import machine
from evenbench.util.files import shell_path
from evenbench.util.progress import Progress
from evenbench.workloads import Workload, workload_registry, workloads

PROTOCOL = "it runs and speaks the protocol"
#: Cuts a long training short.
BUDGET = "2m"


def pairs_of(package: str) -> list[tuple[Workload, Definition]]:
    """Pair a package's workloads with their default contenders, and its contenders with the workloads they can run."""
    added_contenders = [definition.name for definition in contender_registry().added_by(package)]
    added_workloads = workload_registry().packages
    pairs = []
    for workload in workloads().values():
        if added_workloads.get(workload.name) == package:
            names = [*workload.contenders, *added_contenders]
        elif workload.name in added_workloads or workload.name in SAMPLES:
            names = added_contenders
        else:
            continue
        installed = [definitions()[name] for name in dict.fromkeys(names) if name in definitions()]
        pairs += [(workload, definition) for definition in installed if workload.family in definition.families]
    return pairs


def check_pair(
    subject: Subject, workload: Workload, definition: Definition, overrides: dict[str, Any], progress: Progress
) -> Iterator[Outcome]:
    """Run one round. The run's folder is kept if a check fails, since it holds the logs."""
    sample = SAMPLES.get(workload.name)
    if sample is None:
        if missing := missing_settings(workload, overrides):
            yield subject.skipped(PROTOCOL, f"{missing[0]} has no default", f"Give one with --set {missing[0]}=VALUE.")
            return
        sample = FamilySample(_usual_contender(workload) or definition.name)
    folder = Path(tempfile.mkdtemp(prefix="evenbench-check-plugin-"))
    outcomes = []
    try:
        settings = short_settings(workload, sample.settings | sample.write_data(folder) | overrides)
        document = document_for(Request(_study(workload, definition, sample.reference, settings)))
        document.is_generated = True
        outcomes = _judge(subject, run_plan(make_plan(document), folder / "run", progress), sample.reference)
    except ANY_FAILURE as error:
        next_step = f"Mend that; `evenbench run {workload.name} -c {definition.name}` shows it too."
        outcomes = [subject.failed(PROTOCOL, cause_of(error), next_step)]
    finally:
        if not any(outcome.status == "fail" for outcome in outcomes):
            shutil.rmtree(folder, ignore_errors=True)
    yield from outcomes


def _usual_contender(workload: Workload) -> str | None:
    """Return a workload's first default contender, and a built-in one if it has any."""
    installed = [name for name in workload.contenders if name in definitions()]
    built_in = [name for name in installed if name not in contender_registry().packages]
    return next(iter(built_in + installed), None)


def _study(workload: Workload, definition: Definition, reference: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return a study in which both run under conditions that the contender says it supports."""
    conditions: dict[str, Any] = {}
    if devices := [device for device in machine.devices() if device in definition.devices]:
        conditions["device"] = "cpu" if "cpu" in devices else devices[0]
    for key, allowed in definition.families[workload.family].only.items():
        if key in workload.settings.model_fields:
            current = settings.get(key, workload.settings.model_fields[key].default)
            if allowed and current not in allowed:
                settings = settings | {key: allowed[0]}
        elif key == "precision" and allowed and ContenderConfig.model_fields[key].default not in allowed:
            conditions[key] = allowed[0]
    return {
        "workloads": [{"name": workload.name, **settings}],
        "contenders": [{"name": f"reference ({reference})", "use": reference}, definition.name],
        "rounds": 1,
        "budget": BUDGET,
        **conditions,
    }


def _judge(subject: Subject, finished: Run, reference: str) -> list[Outcome]:
    rows = {row.contender: row for row in finished.analysis.results.results}
    first, second = finished.manifest.plan.comparisons[0].contenders
    reference_row = rows[first.name]
    row = rows[second.name]
    if row.status == "skipped":
        return [subject.skipped(PROTOCOL, row.reason or "it was skipped")]
    if row.status == "failed":
        log = shell_path(finished.path / (row.log or ""))
        return [subject.failed(PROTOCOL, row.reason or "it failed", f"Read {log}, and mend the adapter or its lock.")]

    # A contender that is its own reference must at least do the same work twice.
    check = "it repeats its work" if reference == row.contender else f"it does the same work as {reference}"
    next_step = f"Mend the adapter. `evenbench report {shell_path(finished.path)}` shows the evidence."
    if reference_row.status != "ok":
        same_work = subject.skipped(check, f"{reference} did not run: {reference_row.reason}")
    elif row.check.status == "different":
        same_work = subject.failed(check, row.check.hint or "its work differs", next_step)
    elif obstacle := _obstacle_to_checking_steps(finished, row.contender):
        same_work = subject.failed(check, obstacle.hint or "its steps can't be compared", next_step)
    elif row.check.status == "same":
        same_work = subject.passed(check)
    else:
        same_work = subject.skipped(check, row.check.hint or "the run gave nothing to compare")
    return [subject.passed(PROTOCOL), same_work]


def _obstacle_to_checking_steps(finished: Run, contender: str) -> Check | None:
    """Return why a contender's steps could not be compared, if that was tried.

    Its row then falls back on quality, which a run this short would match by luck.
    """
    for check_round in RunFolder(finished.path).checks.values():
        check = check_round.checks.get(contender)
        if check and check.status == "unchecked":
            return check
    return None
