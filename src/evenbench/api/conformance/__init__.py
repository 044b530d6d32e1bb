"""Checks installed plug-ins against the contract in docs/plugin*.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from packaging.utils import canonicalize_name

from evenbench.api.conformance import parts, runs
from evenbench.api.conformance.outcomes import Outcome, Subject
from evenbench.datasets import dataset_registry
from evenbench.envs.catalog import contender_registry
from evenbench.errors import InputError, suggest
from evenbench.study.document import fold, parse_yaml
from evenbench.study.spelling import as_meant
from evenbench.util import plugins
from evenbench.util.progress import Progress
from evenbench.workloads import workload_registry, workloads

GROUPS = ("evenbench.workloads", "evenbench.runners", "evenbench.datasets")


def check_plugins(names: Sequence[str], settings: Sequence[str], progress: Progress) -> Iterator[Outcome]:
    """Yield the outcome of each check of these packages, or of all. `settings` are as `KEY=VALUE`."""
    packages = _chosen_packages(names)
    overrides = _parse_settings(settings, packages)
    for package in packages:
        yield from _check_package(package, overrides, progress)


def _check_package(package: str, overrides: dict[str, Any], progress: Progress) -> Iterator[Outcome]:
    yield from _check_loading(package)
    for dataset in dataset_registry().added_by(package):
        yield from parts.check_dataset(Subject(package, f"data set {dataset.name}"), dataset, progress)

    # What has failed is not run: the run would only fail for the same reason.
    faulty_workloads, faulty_contenders = set(), set()
    for workload in workload_registry().added_by(package):
        subject = Subject(package, f"workload {workload.name}")
        for outcome in parts.check_workload(subject, workload, overrides, progress):
            yield outcome
            if outcome.status == "fail":
                faulty_workloads.add(workload.name)
    for definition in contender_registry().added_by(package):
        for outcome in parts.check_contender(Subject(package, f"contender {definition.name}"), definition):
            yield outcome
            if outcome.status == "fail":
                faulty_contenders.add(definition.name)

    for workload, definition in runs.pairs_of(package):
        subject = Subject(package, f"{definition.name} on {workload.name}")
        if workload.name in faulty_workloads or definition.name in faulty_contenders:
            yield subject.skipped(runs.PROTOCOL, "it failed a check above")
        else:
            yield from runs.check_pair(subject, workload, definition, overrides, progress)


def _check_loading(package: str) -> Iterator[Outcome]:
    registries = (workload_registry(), contender_registry(), dataset_registry())
    problems = [problem for registry in registries for problem in registry.problems if problem.package == package]
    check = "loads under names of its own"
    for problem in problems:
        yield Subject(package, problem.subject).failed(check, problem.cause, problem.next_step)
    if problems:
        return
    subject = Subject(package, "the package")
    if any(registry.added_by(package) for registry in registries):
        yield subject.passed(check)
    else:
        yield subject.failed(check, "it adds nothing", "Fill its WORKLOADS, its DATASETS or its contenders.toml.")


def _chosen_packages(names: Sequence[str]) -> list[str]:
    packages = {plugins.package_of(entry_point) for group in GROUPS for entry_point in plugins.installed(group)}
    installed: dict[str, str] = {canonicalize_name(package): package for package in sorted(packages)}
    if not installed:
        raise InputError(
            "no plug-in is installed. Install yours into the environment that has evenbench, "
            f"with an entry point in one of the groups {', '.join(GROUPS)}."
        )
    for name in names:
        if canonicalize_name(name) not in installed:
            raise InputError(f"no installed plug-in's package is named {name!r}. {suggest(name, installed)}")
    chosen = [installed[canonicalize_name(name)] for name in names] or list(installed.values())
    return list(dict.fromkeys(chosen))


def _parse_settings(settings: Sequence[str], packages: list[str]) -> dict[str, Any]:
    if not settings:
        return {}
    checked = {workload.name for package in packages for workload, _ in runs.pairs_of(package)}
    checked |= {workload.name for package in packages for workload in workload_registry().added_by(package)}
    known = {key for name in checked for key in workloads()[name].settings.model_fields}
    overrides = {}
    for setting in settings:
        place = f"--set {setting}"
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"{place}: write KEY=VALUE, as in --set steps=20.")
        if fold(key) not in known:
            raise InputError(f"{place}: no workload that is checked has the setting {key!r}. {suggest(key, known)}")
        overrides[fold(key)] = as_meant(parse_yaml(text, place))
    return overrides
