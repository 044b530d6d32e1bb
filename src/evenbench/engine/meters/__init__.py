"""Meters read what a trial takes of the machine. Every module here has one, as its `METER`.

To measure something new, add a module, and a `metered` row to the table in `records/metrics.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from evenbench.engine.processes import TrialProcesses
from evenbench.system.nvml import Gpu


class Meter(ABC):
    """Measure one trial. It is made just before the trial's launch, and is not used while steps are timed in turns."""

    #: True if `sample` keeps its own cost down, so that its time need not slow the other meters' sampling.
    paces_itself = False

    def __init__(self, gpus: list[Gpu], memory_limit_bytes: int) -> None:
        self.gpus = gpus
        self.memory_limit_bytes = memory_limit_bytes

    def sample(self, processes: TrialProcesses) -> None:  # noqa: B027
        """Take a look, which happens from once to 100 times a second. Raises TrialError to end the trial."""

    def leaving_out(self, processes: TrialProcesses) -> AbstractContextManager[None]:
        """Leave out of the totals what the trial does for the harness meanwhile, such as predicting for a grade."""
        return nullcontext()

    @abstractmethod
    def readings(self, processes: TrialProcesses) -> dict[str, Any]:
        """Return its figures so far, by their metrics' names. None stands for one that can't be had."""


@cache
def meter_classes() -> list[type[Meter]]:
    return [import_module(f"{__name__}.{module.name}").METER for module in iter_modules(__path__)]
