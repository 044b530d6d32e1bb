"""Run a stored run again, from its own copies, locks and seeds."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.analysis.gates.changes import repeats, what_changed
from evenbench.analysis.rows import MACHINE_IDENTITY
from evenbench.api import runs
from evenbench.envs.catalog import definitions
from evenbench.errors import InputError
from evenbench.pipeline.local_run import manifest_for
from evenbench.projects.git import find_commit, top_of
from evenbench.records.changes import Change, Repeat
from evenbench.records.plan import Contender, Plan
from evenbench.records.sources import Source
from evenbench.records.stored import StoredRun
from evenbench.shapes import analyse
from evenbench.store import changes, origin, user_files
from evenbench.store.run_folder import RunFolder, check_is_free
from evenbench.store.site_runs import site_folder
from evenbench.util.files import shell_path, write_atomically
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor
from evenbench.workloads import workloads


@dataclass(frozen=True)
class Reproduction:
    run: runs.Run
    verdicts: list[Repeat]
    changes: list[Change]

    @property
    def held(self) -> bool:
        """True if no verdict changed. One that either run left `unknown` is undecided, not changed."""
        return all(verdict.outcome != "changed" for verdict in self.verdicts)


def reproduce(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    yes: runs.Consent = False,
    data: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Reproduction:
    """Run a stored run again, and say which verdicts held.

    A run from elsewhere needs `yes`, which is shown what would be executed.
    """
    progress = progress or Progress()
    target = None if out is None else Path(out)
    old = RunFolder(Path(path))
    if sites := old.manifest.plan.sites:
        part = shell_path(site_folder(old.origin, sites[0]["name"]))
        raise InputError(
            f"each site's part of a run is reproduced by itself, where you type it: evenbench reproduce {part}"
        )
    if old.manifest.machines:
        raise InputError(
            "this run was read from logs, so there is nothing to run. `evenbench analyze` reads them again."
        )
    stored = old.stored()
    _check_installed(stored.manifest.plan)
    if target:
        check_is_free(target)
    if not origin.is_own(old.path) and not runs.is_agreed(yes, what_would_run(old)):
        raise InputError("nothing was run. This run comes from elsewhere: if you trust it, give --yes.")
    redactor.restored(stored.manifest.plan)  # Says which secret is missing before anything runs.

    # Outside the new run's folder, since the restored scripts have their secrets back.
    work = Path(tempfile.mkdtemp(prefix="evenbench-reproduce-"))
    new = None
    try:
        plan = _moved(stored.manifest.plan, user_files.restore_files(stored.manifest, old.path, work), data)
        _check_data(plan, stored, progress)
        manifest = manifest_for(plan).model_copy(update={"git": stored.manifest.git})
        if plan.prices and any(manifest.machine[key] != stored.manifest.machine.get(key) for key in MACHINE_IDENTITY):
            manifest.plan.prices = {}
            progress.warn("This is another kind of machine, so the run's price is dropped. `report --price` gives one.")
        new = RunFolder.create(manifest, target, old.path)
        for lock in old.locks():
            write_atomically(new.path / "locks" / lock.name, lock.read_bytes())
        run = runs.complete(new, progress)
    finally:
        if new is None or new.complete:  # Otherwise `resume` needs them.
            shutil.rmtree(work, ignore_errors=True)

    before = analyse([stored])
    earlier = {(row.result.comparison, row.label): row for row in before.rows}
    now = {(row.result.comparison, row.label): row for row in run.analysis.rows}
    pairs = [(earlier[key], row) for key, row in now.items() if key in earlier]
    changed = what_changed(stored, run.analysis.runs[0], pairs)
    return Reproduction(run, repeats(old.first_results() or before.results, run.analysis.results), changed)


def what_would_run(run: RunFolder) -> list[str]:
    """List the commands, packages, scripts and secrets that reproducing a run would involve."""
    lines = []
    for comparison in run.manifest.plan.comparisons:
        for contender in comparison.contenders:
            lines.append(f"{contender.name}: {_what_it_runs(contender)}")
            lock = run.lock_file(contender.name, comparison.family)
            if lock in run.locks():
                if unshipped := _unshipped(lock.read_text(errors="replace"), contender):
                    lines.append(f"{contender.name}: installs what evenbench's own locks lack: {', '.join(unshipped)}")
            elif contender.packages:
                lines.append(f"{contender.name}: installs {', '.join(contender.packages)}")
    lines += [f"script: {user_files.copy_of(name, run.origin)}" for name in run.manifest.plan.files]
    lines += [f"uncommitted file: {copy}" for copy in changes.copies_in(run.manifest.plan, run.path)]
    if secrets := sorted(
        redactor.marks_in(run.manifest.plan.model_dump_json()) | user_files.marks(run.manifest, run.path)
    ):
        lines.append(f"is given these secrets from your environment: {', '.join(secrets)}")
    return list(dict.fromkeys(lines))


def _what_it_runs(contender: Contender) -> str:
    variables = "".join(f"{name}={shlex.quote(value)} " for name, value in contender.env.items())
    action = contender.command or f"the built-in {contender.use} runner"
    if contender.url:
        key = contender.api_key_env or "EVENBENCH_API_KEY (for OpenAI itself, OPENAI_API_KEY too)"
        action = f"{contender.command or 'runs nothing'}, and sends its load to {contender.url} with any key in {key}"
    elif contender.api_key_env:
        action += f", which is sent the key in {contender.api_key_env}"
    if environment := contender.python or contender.image:
        action += f", with {environment}"
    if contender.source:
        action += f", in a checkout of {contender.source.described}, which is installed"
    return variables + action


def _unshipped(lock: str, contender: Contender) -> list[str]:
    def requirements(text: str) -> list[str]:
        return [" ".join(line.split()) for line in text.replace("\\\n", " ").splitlines() if line.strip()]

    shipped = definitions()[contender.use].folder.glob("locks/*.txt") if contender.use else []
    known = {line for file in shipped for line in requirements(file.read_text(encoding="utf-8"))}
    return [line.partition(" --hash")[0] for line in requirements(lock) if line not in known]


def _check_installed(plan: Plan) -> None:
    needed = {comparison.use for comparison in plan.comparisons} - set(workloads())
    needed |= {contender.use for contender in plan.contenders} - set(definitions())
    if missing := sorted(filter(None, needed)):
        raise InputError(
            f"the run uses {', '.join(missing)}, unknown here. Install the evenbench or plug-in that made it."
        )


def _moved(old: Plan, folder: Path, data: str | os.PathLike[str] | None) -> Plan:
    """Point the plan at the restored files, and at the user's data where it now lies."""
    plan = old.model_copy(deep=True, update={"folder": str(folder)})
    if plan.tune:  # Its search finds the variants again.
        del plan.comparisons[0].contenders[1:]
    for contender in plan.contenders:
        contender.command = contender.command and old.portable(contender.command)
    for source in plan.sources:
        source.repository, source.archive = str(_repository_with(source)), None
    for comparison in plan.comparisons:
        if not comparison.use:
            continue
        for params in (comparison.params, *(contender.params for contender in comparison.contenders)):
            for key in comparison.path_keys:
                kept = (
                    os.path.relpath(str(params.get(key)), old.folder) if os.path.isabs(str(params.get(key))) else None
                )
                if kept in old.files:
                    params[key] = os.path.abspath(folder / kept)
                # An endpoint may know its model by a path of its own.
                elif key != "model" or os.path.exists(params[key] or ""):
                    params[key] = _found(params.get(key), data if key == comparison.path_keys[0] else None)
    return plan


def _repository_with(source: Source) -> Path:
    for repository in (Path(source.repository), top_of(Path.cwd())):
        if repository and repository.is_dir() and find_commit(repository, source.commit):
            return top_of(repository) or repository
    raise InputError(f"the run needs the commit {source.commit} of its project. Reproduce it in a clone that has it.")


def _found(then: Any, given: str | os.PathLike[str] | None) -> Any:
    if isinstance(then, list):
        return [_found(path, None) for path in then]
    if not os.path.isabs(str(then)):
        return then
    candidates = [given] if given else [then, Path(then).name]
    if found := next(filter(os.path.exists, candidates), None):
        return os.path.abspath(found)
    advice = "Put it in this folder or, for the training data, say where it is with --data PATH."
    raise InputError(f"the run's data, {given or then}, is not here. {advice}")


def _check_data(plan: Plan, stored: StoredRun, progress: Progress) -> None:
    for comparison in plan.comparisons:
        if not comparison.use:
            continue
        for contender in comparison.contenders:
            recorded = stored.data[comparison.id].sha256.get(contender.name) if comparison.id in stored.data else None
            hashes = workloads()[comparison.use].prepare(contender.params, progress)
            if recorded is None:
                progress.warn(f"The run has no hashes of {comparison.title}'s data, so it can't be checked.")
                break
            if wrong := [name for name in recorded if hashes.get(name) != recorded[name]]:
                raise InputError(
                    f"{contender.params.get(comparison.path_keys[0])} is not the run's data: "
                    f"{', '.join(wrong)} has another hash. Give the original with --data PATH."
                )
