"""Public data sets: where they come from, how they are verified, and their cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as remember
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from evenbench.util import cache
from evenbench.util.progress import Progress

CACHE_NAMESPACE = "data"


@dataclass(frozen=True)
class Dataset:
    name: str
    summary: str
    credit: str
    #: Fills a folder, from the network or from a folder that the user has, and describes what it got.
    fetch: Callable[[Path, Path | None, Progress], dict[str, Any]]

    @property
    def entry(self) -> cache.Entry:
        return cache.Entry(CACHE_NAMESPACE, self.name)

    def ensure(self, progress: Progress, local: Path | None = None) -> Path:
        self.entry.ensure(lambda folder: self.fetch(folder, local, progress), progress)
        return self.entry.path


@remember
def datasets() -> dict[str, Dataset]:
    """Find the `DATASETS` of every module here, and of the `evenbench.datasets` entry points."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    modules += [entry.load() for entry in entry_points(group="evenbench.datasets")]
    return {dataset.name: dataset for module in modules for dataset in getattr(module, "DATASETS", [])}
