"""Checks each workload, contender and data set by itself, with no trial."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args

from evenbench.api.conformance.outcomes import Outcome, Subject, cause_of
from evenbench.datasets import Dataset
from evenbench.envs.catalog import Definition, definitions
from evenbench.errors import EvenbenchError, InputError, UnavailableError, suggest
from evenbench.records.plan import Device
from evenbench.study.schema import takes_list, validate
from evenbench.study.sweeps import expand
from evenbench.util.files import sha256_of
from evenbench.util.progress import Progress
from evenbench.workloads import Job, SteppedJob, Workload, workloads

#: A plug-in's code may fail in any way, or call `sys.exit`.
ANY_FAILURE = (Exception, SystemExit)


def check_workload(
    subject: Subject, workload: Workload, overrides: dict[str, Any], progress: Progress
) -> Iterator[Outcome]:
    yield from _check_name(subject, workload.name)
    yield _check_usual_contenders(subject, workload)

    check = "its settings are valid, and JSON"
    if missing := missing_settings(workload, overrides):
        yield subject.skipped(check, f"{missing[0]} has no default", f"Give one with --set {missing[0]}=VALUE.")
        return
    try:
        params = _resolve(workload, overrides)
    except ANY_FAILURE as error:
        next_step = "Correct the default, or make `resolve` return a dict of JSON's types."
        yield subject.failed(check, cause_of(error), next_step)
        return
    yield subject.passed(check)
    yield from _check_inputs(subject, workload, params, progress)


def check_contender(subject: Subject, definition: Definition) -> Iterator[Outcome]:
    yield from _check_name(subject, definition.name)
    for check, faults in (
        ("its contenders.toml is valid", _faults_in_keys(definition)),
        ("its adapters exist", _missing_adapters(definition)),
        ("its locks exist", _missing_locks(definition)),
    ):
        failures = [subject.failed(check, cause, next_step) for cause, next_step in faults]
        yield from failures or [subject.passed(check)]


def check_dataset(subject: Subject, dataset: Dataset, progress: Progress) -> Iterator[Outcome]:
    yield from _check_name(subject, dataset.name)
    check = "it is fetched and described"
    next_step = "Make `fetch` fill its folder, and return a dict of JSON's types."
    # Not through the cache, where an earlier version's copy would hide a fault.
    with tempfile.TemporaryDirectory(prefix="evenbench-") as folder:
        try:
            _require_json_dict(dataset.fetch(Path(folder), None, progress), "`fetch`")
        except (InputError, UnavailableError) as error:
            yield subject.skipped(check, str(error))
        except ANY_FAILURE as error:
            yield subject.failed(check, cause_of(error), next_step)
        else:
            is_empty = not any(Path(folder).iterdir())
            yield subject.failed(check, "it wrote no file", next_step) if is_empty else subject.passed(check)


def short_settings(workload: Workload, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return a workload's defaults at its smallest size, with one value of each sweep."""
    values = dict(workload.defaults)
    if workload.sizes:
        values["size"] = workload.sizes[-1]
    values |= {key: value for key, value in overrides.items() if key in workload.settings.model_fields}
    combinations, _ = expand(values, partial(takes_list, workload.settings), ())
    return combinations[0]


def missing_settings(workload: Workload, overrides: dict[str, Any]) -> list[str]:
    required = [key for key, field in workload.settings.model_fields.items() if field.is_required()]
    return [key for key in required if key not in workload.defaults and key not in overrides]


def _check_name(subject: Subject, name: str) -> Iterator[Outcome]:
    if name != name.strip().lower():
        cause = "names are looked up in lower case, so this one is never found"
        yield subject.failed("its name can be typed", cause, f"Name it {name.strip().lower()!r}.")


def _check_usual_contenders(subject: Subject, workload: Workload) -> Outcome:
    check = "its default contenders can run it"
    for name in workload.contenders:
        if name not in definitions() or workload.family not in definitions()[name].families:
            cause = f"no contender {name!r} with an adapter for the family {workload.family!r} is installed"
            return subject.failed(check, cause, "List those that have one in the workload's `contenders`.")
    return subject.passed(check)


def _resolve(workload: Workload, overrides: dict[str, Any]) -> dict[str, Any]:
    settings = validate(workload.settings, short_settings(workload, overrides), ())
    # pydantic takes a field's default on trust.
    workload.settings.model_validate(dict(settings))
    params = workload.resolve(settings, Path.cwd())
    _require_json_dict(params, "`resolve`")
    return params


def _check_inputs(
    subject: Subject, workload: Workload, params: dict[str, Any], progress: Progress
) -> Iterator[Outcome]:
    check = "it prepares a job"
    try:
        _require_json_dict(workload.prepare(params, progress), "`prepare`")
        first, writes_files = _fingerprint(workload, params, seed=1)
        again, _ = _fingerprint(workload, params, seed=1)
        other, _ = _fingerprint(workload, params, seed=2)
    except UnavailableError as error:
        yield subject.skipped(check, str(error))
        return
    except ANY_FAILURE as error:
        next_step = "Make `prepare` return hashes by name, and `job` a Job whose spec is JSON and whose files exist."
        yield subject.failed(check, cause_of(error), next_step)
        return
    yield subject.passed(check)

    check = "a seed always gives the same inputs"
    next_step = "Draw everything random in `job` from its `seed`, as with numpy.random.default_rng(seed)."
    if changed := [name for name in first | again if first.get(name) != again.get(name)]:
        yield subject.failed(check, f"two jobs with one seed differ in {', '.join(changed)}", next_step)
        return
    yield subject.passed(check)

    check = "another seed gives other inputs"
    if first != other:
        yield subject.passed(check)
    elif writes_files:
        yield subject.failed(check, "two seeds give the same files, so every round would be alike", next_step)
    else:
        yield subject.skipped(check, "`job` writes no file, which leaves all that is random to the adapters")


def _fingerprint(workload: Workload, params: dict[str, Any], seed: int) -> tuple[dict[str, str], bool]:
    """Return what identifies each part of a round's job, and whether the job wrote files of its own."""
    with tempfile.TemporaryDirectory(prefix="evenbench-") as folder:
        job = workload.job(params, seed, Path(folder))
        if not isinstance(job, Job):
            raise EvenbenchError(f"`job` returned a {type(job).__name__}, not a Job")
        _require_json_dict(job.spec, "the job's spec")
        found = {f"the input {name!r}": sha256_of(Path(path)) for name, path in job.inputs.items()}
        found["the spec"] = json.dumps(job.spec, sort_keys=True).replace(folder, "")
        if isinstance(job, SteppedJob) and job.initial_weights:
            found["the initial weights"] = sha256_of(job.initial_weights)
        return found, any(Path(folder).iterdir())


def _require_json_dict(value: object, source: str) -> None:
    if not isinstance(value, dict):
        raise EvenbenchError(f"{source} gave a {type(value).__name__}, not a dict")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise EvenbenchError(f"{source} gave what is not JSON: {error}") from None


def _faults_in_keys(definition: Definition) -> Iterator[tuple[str, str]]:
    """Yield the cause and the next step of each fault that the file's schema lets through."""
    if not definition.devices:
        yield "`devices` is empty", suggest("", get_args(Device))
    for device in (*definition.devices, *definition.on_request):
        if device not in get_args(Device):
            yield f"unknown device {device!r}", suggest(device, get_args(Device))
    families = {workload.family for workload in workloads().values()}
    for family in definition.families:
        if family not in families:
            yield f"no installed workload has the family {family!r}", suggest(family, families)
    for pattern in definition.log_notes:
        try:
            re.compile(pattern)
        except re.error as error:
            yield f"the `log_notes` key {pattern!r} is no regular expression: {error}", "Correct it."


def _missing_adapters(definition: Definition) -> Iterator[tuple[str, str]]:
    files = [definition.adapter_file(name) for name in definition.families]
    files += [
        definition.folder / f"{family.converter}.py" for family in definition.families.values() if family.converter
    ]
    for file in dict.fromkeys(files):
        if not file.is_file():
            yield f"{file} does not exist", "Correct its name in contenders.toml, or include the file in the wheel."


def _missing_locks(definition: Definition) -> Iterator[tuple[str, str]]:
    families = [None, *definition.families]
    locks = [definition.lock_file(family, device) for family in families for device in definition.devices]
    for lock in dict.fromkeys(locks):
        requirements = lock.with_suffix(".in")
        if not requirements.is_file():
            yield f"{requirements} does not exist", "List the packages there, and include the file in the wheel."
        elif not lock.is_file():
            yield f"{lock} does not exist", f"Run `evenbench env lock {definition.name} --update`."
