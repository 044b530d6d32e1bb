"""What is computed and how it is graded: one package per family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from evenbench.progress import Progress


class GradingError(Exception):
    """A contender's output can't be graded. The message says what is wrong with it."""


class Settings(BaseModel):
    """A workload's parameters."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    target: float | None = Field(None, gt=0, le=1, description="The quality to which time is measured")
    quality_margin: float = Field(0.01, ge=0, le=1, description="How far apart equal qualities may lie")


@dataclass(frozen=True)
class Job:
    """One round's work, the same for every contender."""

    #: For the adapters, as JSON.
    spec: dict[str, Any]
    #: Files of the `.npy` format, by name.
    inputs: dict[str, Path]
    initial_weights: Path
    steps: int
    batch_size: int
    grade_every: int
    #: Returns the quality of a file of predictions, and the quality that guessing would have.
    grade: Callable[[Path], tuple[float, float]]


@dataclass(frozen=True)
class Workload(ABC):
    name: str
    summary: str
    family: str
    settings: type[Settings]
    defaults: dict[str, Any] = field(default_factory=dict)
    quality_metric: str = "accuracy"

    @abstractmethod
    def resolve(self, settings: Any, folder: Path) -> dict[str, Any]:
        """Check the settings as a whole, fetching nothing, and return them as JSON. Raises SettingError."""

    @abstractmethod
    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        """Get the data ready, and return its SHA-256 hashes by name."""

    @abstractmethod
    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        """Write a round's inputs into a folder."""


@cache
def workloads() -> dict[str, Workload]:
    """Find the `WORKLOADS` of every family here, and of the `evenbench.workloads` entry points."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    modules += [entry.load() for entry in entry_points(group="evenbench.workloads")]
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
