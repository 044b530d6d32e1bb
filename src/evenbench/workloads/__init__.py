"""What is computed and how it is graded: one package per family. `contract.py` says what a workload must do."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint
from pkgutil import iter_modules
from typing import TypeVar

from evenbench.records.metrics import MetricSpec
from evenbench.records.plan import Comparison
from evenbench.records.settings import NOT_WORK, OWN_CHOICE
from evenbench.util import plugins
from evenbench.workloads.contract import (
    MAX_BATCH_SIZE,
    BatchWorkload,
    DiagnosticWorkload,
    Duration,
    Footprint,
    Grading,
    GradingError,
    Job,
    LoggedWorkload,
    Server,
    ServiceWorkload,
    Settings,
    Size,
    SteppedJob,
    TrackedWorkload,
    Unused,
    Workload,
)

__all__ = [
    "MAX_BATCH_SIZE",
    "NOT_WORK",
    "OWN_CHOICE",
    "BatchWorkload",
    "DiagnosticWorkload",
    "Duration",
    "Footprint",
    "Grading",
    "GradingError",
    "Job",
    "LoggedWorkload",
    "MetricSpec",
    "Server",
    "ServiceWorkload",
    "Settings",
    "Size",
    "SteppedJob",
    "TrackedWorkload",
    "Unused",
    "Workload",
]
Kind = TypeVar("Kind", bound=Workload)


def workloads() -> dict[str, Workload]:
    """Return every installed workload by name."""
    return workload_registry().items


def workload_of_kind(comparison: Comparison, kind: type[Kind]) -> Kind:
    """Return a comparison's workload, as the base class that its shape needs."""
    workload = workloads()[comparison.use or ""]
    assert isinstance(workload, kind)
    return workload


@cache
def workload_registry() -> plugins.Registry[Workload]:
    """Find the `WORKLOADS` of every family here, and of the `evenbench.workloads` entry points."""
    families = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__) if module.ispkg]
    built_in = [workload for family in families for workload in family.WORKLOADS]

    def read(entry_point: EntryPoint) -> list[Workload]:
        added = plugins.exported(entry_point, "WORKLOADS", Workload)
        for workload in added:
            _check_added_workload(workload, built_in)
        return added

    return plugins.discover("evenbench.workloads", "workload", built_in, read)


def _check_added_workload(workload: Workload, built_in: list[Workload]) -> None:
    """Raise PluginError for a plug-in's workload that would hide a built-in one, or break every listing."""
    # A study names groups and workloads in the same place.
    if any(workload.group == other.name or workload.name == other.group for other in built_in):
        cause = f"the name or the group of {workload.name!r} already stands for built-in workloads"
        raise plugins.PluginError(cause, "Rename it.")
    if not isinstance(workload.defaults, dict):
        raise plugins.PluginError(f"the `defaults` of {workload.name!r} are not a dict", "Give them by name.")
    try:
        workload.settings.model_json_schema()
    except Exception as error:
        raise plugins.PluginError(
            f"the `settings` of {workload.name!r} have no JSON schema ({plugins.describe_error(error)})",
            "Give a subclass of evenbench.workloads.Settings whose fields have JSON's types.",
        ) from error
