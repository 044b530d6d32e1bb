"""What every stepped job tells an adapter: its conditions, and which samples make each batch."""

from __future__ import annotations

import itertools
from typing import Any, Iterator

import numpy as np

from evenbench import trial

FP16_LOSS_SCALE = 1024.0


class SteppedJob:
    def __init__(self) -> None:
        self.spec: dict[str, Any] = trial.job["spec"]
        self.batch_size: int = self.spec["batch_size"]
        self.device: str = trial.job["device"]
        self.precision: str = trial.job["precision"]
        self.threads: int = trial.job["threads"]
        self.options: dict[str, Any] = trial.job["options"]
        #: None in a timing trial, which goes on until the harness ends it.
        self.steps: int | None = None if trial.job["kind"] == "timing" else self.spec["steps"]

    def option_or(self, name: str, auto: bool) -> bool:
        """Return and record a switch that the study may leave at "auto"."""
        value = auto if self.options.get(name, "auto") == "auto" else bool(self.options[name])
        trial.describe(**{name: value})
        return value

    def batch_indices(self) -> Any:
        """Return one row of sample indices per step. A short last batch is dropped: it would recompile."""
        orders = trial.load("order")
        whole = orders.shape[1] // self.batch_size * self.batch_size
        return np.ascontiguousarray(orders[:, :whole]).reshape(-1, self.batch_size)

    def row_numbers(self, rows: int) -> Iterator[int]:
        """Yield, for each step, its row of `batch_indices`."""
        return (step % rows for step in itertools.islice(itertools.count(), self.steps))

    def test_batches(self, samples: int) -> Iterator[Any]:
        """Yield indices in batches of one shape. The last is filled up from the start."""
        return (np.arange(first, first + self.batch_size) % samples for first in range(0, samples, self.batch_size))
