"""The job of the foundation family, as every library's adapter reads it.

Every step starts from a batch of NumPy arrays on the host, and inference ends with its outputs there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from evenbench import trial
from evenbench.runners.initial_weights import InitialWeights
from evenbench.runners.stepped_job import LoopJob

Batch = dict[str, Any]
#: The check sees at most this many values of one tensor, evenly spread.
MOST_WEIGHTS = 2**16
MOST_OUTPUTS = 2**13


class FoundationJob(LoopJob):
    def __init__(self) -> None:
        super().__init__()
        self.architecture: str = self.spec["architecture"]
        self.config: dict[str, Any] = self.spec["config"]
        self.is_training: bool = self.spec["task"] == "fit"
        self.is_decoder = self.architecture in ("gemma", "mistral", "causal-lm")
        self.optimizer: dict[str, float] = self.spec["checked_optimizer" if trial.checking else "optimizer"]
        self.dropout: float = 0.0 if trial.checking else self.spec.get("dropout", 0.0)
        self.checkpoint: str | None = trial.job["inputs"].get("checkpoint")
        self.weights = InitialWeights(self.checkpoint, self.config, trial.seed)

    def columns(self) -> Batch:
        return {name: trial.load(name) for name in self.spec["columns"]}

    def batches(self) -> Iterator[Batch]:
        columns = self.columns()
        indices = self.batch_indices()
        for row in self.row_numbers(len(indices)):
            chosen = indices[row]
            yield {name: column.take(chosen, axis=0) for name, column in columns.items()}

    def grader(self, forward: Callable[[Batch], Any]) -> Callable[[], Any] | None:
        """Return what gives the held-out rows' scores, if there are any."""
        held_out = [name for name in self.spec["columns"] if f"test_{name}" in trial.job["inputs"]]
        columns = {name: trial.load(f"test_{name}") for name in held_out}

        def scores() -> Any:
            count = len(columns["input_ids"])
            batches = ({name: column[rows] for name, column in columns.items()} for rows in self.test_batches(count))
            return np.concatenate([np.asarray(forward(batch), np.float32) for batch in batches])[:count]

        return scores if columns else None

    def infer(
        self,
        step: Callable[[Batch], Any],
        explain: Callable[[Batch, Any], Batch],
        to_host: Callable[[Any], Any] | None = None,
    ) -> None:
        """Time `step`. For the check, `explain` names its last result's parts, in one layout for all libraries.

        If `step` only queues its work, `to_host` fetches each result: once the next is queued, or the clock is read.
        """
        last: list[Any] = []

        def fetch_last() -> None:
            if last and to_host:
                last[1] = to_host(last[1])

        def outputs() -> Batch:
            if not last:  # The step has raised, and its own error is to be heard.
                return {}
            return {
                name: sampled(np.asarray(value, np.float32), MOST_OUTPUTS, name)
                for name, value in explain(*last).items()
            }

        for batch in trial.steps(self.batches(), sync=fetch_last, predict=outputs):
            result = step(batch)
            fetch_last()
            last[:] = batch, result
        trial.finish()


def generated(prompts: Any, sequences: Any, logits: Any) -> Batch:
    """Return what the check compares of generated text. `logits` are those of one pass over the whole sequences."""
    deciding = np.asarray(logits, np.float32)[:, prompts.shape[1] - 1 : -1]
    second, best = np.moveaxis(np.partition(deciding, -2)[..., -2:], -1, 0)
    margins = (best - second) / np.sqrt(np.square(deciding).mean(axis=-1))
    return {"logits": deciding[:, 0], "tokens": sequences[:, prompts.shape[1] :], "margins": margins}


def checkable(tensors: dict[str, Any]) -> dict[str, Any]:
    """Leave out the bias of an encoder's keys: softmax cancels it, so its gradient is rounding alone."""
    return {name: tensor for name, tensor in tensors.items() if not name.endswith((".key.bias", ".k_lin.bias"))}


def sampled(array: Any, most: int, name: str = "") -> Any:
    """Return at most about `most` values, evenly spread. Tokens and their margins stay whole."""
    if array.size <= most or name in ("tokens", "margins"):
        return array
    return array.reshape(-1)[:: (array.size // most + 1) | 1]  # An odd stride meets every column.


class LazyTensor:
    """A trained tensor that is copied to the host only if the check asks for it."""

    dtype = "float32"

    def __init__(self, fetch: Callable[[], Any]) -> None:
        self._fetch = fetch

    def __array__(self, *_: Any, **__: Any) -> Any:
        return sampled(np.asarray(self._fetch(), np.float32), MOST_WEIGHTS).copy()
