"""Find the first commit, or release, that is slower or changes the results. Each probe is a diff's run."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from evenbench.analysis.bisection import Question, Search
from evenbench.analysis.gates.row_gates import MEMORY_METRICS
from evenbench.api import runs
from evenbench.api.diffs import DiffRequest
from evenbench.errors import InputError
from evenbench.pipeline.schedule import budget_of
from evenbench.projects.history import commits_between, releases_between
from evenbench.records.bisections import Bisection, BisectRequest, Probe, ProbeOutcome
from evenbench.records.plan import Plan
from evenbench.report.bisection import probe_line
from evenbench.store import user_files
from evenbench.store.listing import MANIFEST, RESULTS
from evenbench.store.run_folder import check_is_free
from evenbench.study.document import Document
from evenbench.study.plan import make_plan
from evenbench.util import cache
from evenbench.util.files import shell_path, short_hash, write_atomically
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

REQUEST = "bisect.json"
FOUND = "found.json"
USUAL_BUDGET = "5m"
OUTCOMES: dict[str, ProbeOutcome] = {"pass": "good", "fail": "bad", "undecided": "undecided"}


def bisect(
    good: str,
    bad: str = "HEAD",
    command: str | Sequence[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    yes: runs.Consent = False,
    progress: Progress | None = None,
    **options: Any,
) -> Bisection:
    """Search the commits between two versions, or with `package` its releases. The options are those of `diff`.

    The same call goes on with a search that was interrupted.
    """
    request = _request_for(DiffRequest(command, **options).document(good, bad, USUAL_BUDGET), good, bad)
    text = request.model_dump_json(indent=1)
    folder = _usual_folder(text) if out is None else Path(out).absolute()
    if "://" in str(out) or str(out).startswith(("s3:", "gs:")):
        raise InputError("a search keeps its runs in a folder. Give --out one on this machine.")
    if not (folder / REQUEST).exists():
        check_is_free(folder)
        write_atomically(folder / REQUEST, text)
    elif _request_in(folder) != request:
        raise InputError(f"{folder} holds another search. Choose another --out.")
    return resume_bisect(folder, yes=yes, progress=progress)


def is_bisect(path: Path) -> bool:
    return os.path.isfile(path / REQUEST)


def resume_bisect(folder: Path, *, yes: runs.Consent = False, progress: Progress | None = None) -> Bisection:
    request = _request_in(folder)
    probes = _Probes(request, folder.absolute(), yes, progress or Progress())
    try:
        with filelock.FileLock(folder / ".lock").acquire(blocking=False):
            found = Search(request.good, request.versions, probes.ask).run()
    except filelock.Timeout:
        raise InputError(f"another evenbench is running {folder}. Wait for it, or stop it.") from None
    except KeyboardInterrupt:
        raise KeyboardInterrupt(
            f"The probes so far are kept. To go on: evenbench resume {shell_path(folder)}"
        ) from None
    found.path = str(folder.absolute())
    write_atomically(folder / FOUND, found.model_dump_json(indent=1))
    return found


def _request_for(document: Document, good: str, bad: str) -> BisectRequest:
    plan = make_plan(document)
    assert plan.diff
    if plan.diff.package:
        versions = releases_between(plan.diff.package, good, bad)
    else:
        first, last = plan.sources[:2]
        good = first.commit
        versions = commits_between(Path(first.repository), good, last.commit)
    study = redactor.redact_field("", document.data)
    study["diff"] = {key: value for key, value in study["diff"].items() if key not in ("base", "head")}
    hashes = user_files.hashes_of(plan)
    return BisectRequest(
        name=plan.name, folder=plan.folder, study=study, file_hashes=hashes, good=good, versions=versions
    )


def _request_in(folder: Path) -> BisectRequest:
    try:
        return BisectRequest.model_validate_json((folder / REQUEST).read_bytes())
    except ValueError:
        raise InputError(f"{folder / REQUEST} is damaged. Start the search again, with another --out.") from None


def _usual_folder(request: str) -> Path:
    """Return the folder of an unfinished search for the same, or a new one."""
    folders = (cache.home() / "runs" / f"bisect-{short_hash(request)}-{number}" for number in count(1))
    return next(folder for folder in folders if not (folder / FOUND).exists())


class _Probes:
    def __init__(self, request: BisectRequest, folder: Path, yes: runs.Consent, progress: Progress) -> None:
        self._request = request
        self._folder = folder
        self._yes = yes
        self._progress = progress
        self._numbers = count(1)

    def ask(self, question: Question) -> Probe:
        number = next(self._numbers)
        path = self._folder / "probes" / f"{number:02}-{short_hash(question.base, question.head)[:6]}"
        quiet = _WithinProbe(self._progress, f"probe {number}")
        if (path / RESULTS).exists():
            run = runs.open_run(path)
        elif (path / MANIFEST).exists():
            run = runs.resume(path, quiet)
        else:
            run = runs.run_plan(self._plan(question), path, quiet, self._yes)
        plan = run.manifest.plan
        if run.diff and run.diff.outcome == "undecided" and not (plan.budgets_s or plan.sites or plan.rounds):
            self._progress.line(f"Probe {number} is undecided, so it gets its budget once more")
            run = runs.resume(path, quiet, budget=budget_of(plan))
        probe = _probe_of(question, run)
        self._progress.line(probe_line(number, probe))
        return probe

    def _plan(self, question: Question) -> Plan:
        request = self._request
        study = copy.deepcopy(request.study)
        study["why"] = question.wants_why and study.get("why", True)
        study["diff"] |= {"base": question.base, "head": question.head}
        plan = make_plan(Document(study, request.name, Path(request.folder)))
        if user_files.hashes_of(plan) != request.file_hashes:
            raise InputError("the command's scripts have changed since the search began. Restore them, or start anew.")
        if question.raised:
            gate, threshold = question.raised
            assert plan.diff
            key = "memory_threshold" if gate.metric in MEMORY_METRICS else "threshold"
            study["diff"] |= plan.diff.model_dump(exclude_none=True) | {key: min(threshold, 0.99)}
            plan = make_plan(Document(study, request.name, Path(request.folder)))
        return plan


def _probe_of(question: Question, run: runs.Run) -> Probe:
    assert run.diff
    gates = run.diff.gates
    lacks_only_head = [result["status"] == "ok" for result in run.results[:2]] == [True, False]
    if run.diff.outcome == "unusable" and not lacks_only_head:
        cause = next((f"{gate.note}. {gate.next_step or ''}" for gate in gates if gate.note), "a site failed.")
        raise InputError(f"the search can't go on from {run.diff.base}: {cause} See {shell_path(run.path)}")
    has_failed = any(gate.metric == "status" for gate in gates)
    why = next((row.result.why for row in run.analysis.rows if row.result.why), None)
    outcome = "skipped" if has_failed else OUTCOMES[run.diff.outcome]
    return Probe(base=question.base, head=question.head, outcome=outcome, gates=gates, why=why, run=str(run.path))


class _WithinProbe(Progress):
    """Keep a probe's own lines from burying the search's."""

    def __init__(self, progress: Progress, name: str) -> None:
        self._progress = progress
        self._name = name

    def status(self, text: str) -> None:
        self._progress.status(f"{self._name}: {self.with_time_left(text)}")

    def line(self, text: str) -> None:
        self.status(text)

    def warn(self, text: str) -> None:
        self.status(text)
