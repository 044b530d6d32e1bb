"""Public data sets: where they come from, how they are verified, and their cache."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from evenbench.util import cache, plugins
from evenbench.util.progress import Progress

CACHE_NAMESPACE = "data"


@dataclass(frozen=True)
class Dataset:
    """A data set that is fetched once into the cache. A plug-in lists its own in a module's `DATASETS`.

    `fetch(folder, local, progress)` gets an empty folder to fill, and the folder of `data fetch --from`, or None. It
    must verify what it gets against a checksum, and return a description as JSON, which is kept beside the files.
    It raises InputError if the user must supply or correct something, and UnavailableError if a server can't be
    reached. If it raises, nothing is kept. A workload calls `ensure` in its `prepare`, and reads the folder it returns.
    """

    #: In lower case.
    name: str
    summary: str
    #: Its makers, and its licence.
    credit: str
    #: Fills a folder, from the network or from a folder that the user has, and describes what it got.
    fetch: Callable[[Path, Path | None, Progress], dict[str, Any]]

    @property
    def entry(self) -> cache.Entry:
        return cache.Entry(CACHE_NAMESPACE, self.name)

    def ensure(self, progress: Progress, local: Path | None = None) -> Path:
        self.entry.ensure(lambda folder: self.fetch(folder, local, progress), progress)
        return self.entry.path


def datasets() -> dict[str, Dataset]:
    """Return every installed data set by name."""
    return dataset_registry().items


@functools.cache
def dataset_registry() -> plugins.Registry[Dataset]:
    """Find the `DATASETS` of every module here, and of the `evenbench.datasets` entry points."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    built_in = [dataset for module in modules for dataset in getattr(module, "DATASETS", [])]
    read = functools.partial(plugins.exported, variable="DATASETS", kind=Dataset)
    return plugins.discover("evenbench.datasets", "data set", built_in, read)
