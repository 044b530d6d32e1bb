"""What every stepped job tells an adapter: its conditions, and which samples make each batch.

An adapter is a module that runs as `python -m evenbench.runners.FOLDER.ADAPTER`, in a fresh process for each trial and
in its contender's environment. Of evenbench it can import only `trial`, `callbacks` and `runners`. It must:

- run on `device`, in `precision`, with `threads`;
- start from the round's initial weights, and take its batches in the order of `batch_indices`;
- loop through `trial.steps`, passing `weights` for the same-work check and `predict` if the workload is graded;
- take `steps` steps, or go on until it is ended if that is None;
- leave out all that is random, such as dropout, while `trial.checking`.

Step time is the body of that loop and the fetching of its next item, with queued work waited for. What comes before
the loop is start-up. The calls of `weights` and `predict` are not timed.
"""

from __future__ import annotations

import itertools
from typing import Any, Iterator

import numpy as np

from evenbench import trial

FP16_LOSS_SCALE = 1024.0


class LoopJob:
    """The adapter's side of `evenbench.workloads.LoopJob`. The spec must hold `batch_size` and `steps`."""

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
        chosen = self.options.get(name, "auto")
        value = auto if chosen == "auto" else bool(chosen)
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
