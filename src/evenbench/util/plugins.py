"""Loads plug-ins: the workloads, contenders and data sets that other packages add through entry points.

A faulty plug-in is left out with a warning, so that everything else still works. A name that is taken stays with its
first owner: evenbench itself, and then the packages in alphabetical order.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, Protocol, TypeVar


class Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=Named)


class PluginError(Exception):
    """A plug-in breaks its contract."""

    def __init__(self, cause: str, next_step: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.next_step = next_step


@dataclass(frozen=True)
class PluginProblem:
    package: str
    #: What was left out.
    subject: str
    cause: str
    next_step: str

    def __str__(self) -> str:
        return (
            f"the plug-in {self.package} is used without its {self.subject}: {self.cause.rstrip('.')}. "
            f"{self.next_step} To do without it, uninstall {self.package}."
        )


@dataclass
class Registry(Generic[Item]):
    """Everything of one kind that is installed, by name."""

    items: dict[str, Item]
    #: The package that each item came from. Built-in items are not in it.
    packages: dict[str, str] = field(default_factory=dict)
    problems: list[PluginProblem] = field(default_factory=list)

    def added_by(self, package: str) -> list[Item]:
        return [self.items[name] for name, source in self.packages.items() if source == package]


def discover(
    group: str, noun: str, built_in: Iterable[Item], read: Callable[[EntryPoint], Iterable[Item]]
) -> Registry[Item]:
    """Add what `read` finds at each entry point of a group to the built-in items, and warn of what is left out."""
    registry = Registry({item.name: item for item in built_in})
    for entry_point in installed(group):
        package = package_of(entry_point)
        try:
            items = _read_safely(read, entry_point)
        except PluginError as error:
            subject = f"{noun}s in {entry_point.value}"
            registry.problems.append(PluginProblem(package, subject, error.cause, error.next_step))
            continue
        for item in items:
            if item.name in registry.items:
                owner = registry.packages.get(item.name, "evenbench")
                cause = f"{owner} already has one of that name, which is used"
                registry.problems.append(PluginProblem(package, f"{noun} {item.name!r}", cause, "Rename it."))
            else:
                registry.items[item.name] = item
                registry.packages[item.name] = package
    for problem in registry.problems:
        logging.getLogger(__name__).warning("warning: %s", problem)
    return registry


def installed(group: str) -> list[EntryPoint]:
    """Return a group's entry points, in an order that does not depend on the file system."""
    distinct = {(package_of(entry_point), entry_point.value): entry_point for entry_point in entry_points(group=group)}
    return [distinct[key] for key in sorted(distinct)]


def package_of(entry_point: EntryPoint) -> str:
    name = entry_point.dist.name if entry_point.dist else None
    return name or entry_point.value


def exported(entry_point: EntryPoint, variable: str, kind: type[Item]) -> list[Item]:
    """Import an entry point's module, and return its list of items. Raises PluginError."""
    items = getattr(entry_point.load(), variable, None)
    next_step = f"Define `{variable} = [{kind.__name__}(...)]` there."
    if not isinstance(items, list | tuple):
        raise PluginError(f"the module has no list named {variable}", next_step)
    for item in items:
        if not isinstance(item, kind):
            raise PluginError(f"{variable} holds {item!r}, which is not an instance of {kind.__name__}", next_step)
        if not isinstance(item.name, str):
            raise PluginError(f"{variable} holds one whose name is {item.name!r}", "Name it with a string.")
    return list(items)


def describe_error(error: BaseException) -> str:
    """Return an exception's type and message on one line."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _read_safely(read: Callable[[EntryPoint], Iterable[Item]], entry_point: EntryPoint) -> list[Item]:
    """Turn whatever goes wrong in a plug-in's own code into a PluginError."""
    try:
        # What a module prints as it is imported would spoil `--json`.
        with redirect_stdout(sys.stderr):
            return list(read(entry_point))
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        module = entry_point.value.partition(":")[0]
        raise PluginError(
            f"loading it raised {describe_error(error)}",
            f'Install what it lacks or mend it; `python -c "import {module}"` shows where it fails.',
        ) from error
