"""The job of the nets family, as every framework's adapter reads it.

Images are NHWC and flatten in that order. A layer's tensors are `NAME.weight`, as (in, out) or
(height, width, in, out), and `NAME.bias`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from evenbench import trial

FP16_LOSS_SCALE = 1024.0
MOST_FUSED_STEPS = 50


class NetJob:
    def __init__(self) -> None:
        spec = trial.job["spec"]
        self.layers: list[dict[str, Any]] = spec["layers"]
        self.input_shape: tuple[int, ...] = tuple(spec["input_shape"])
        self.batch_size: int = spec["batch_size"]
        self.momentum: float = spec["momentum"]
        self.nesterov: bool = spec["nesterov"]
        self.device: str = trial.job["device"]
        self.precision: str = trial.job["precision"]
        self.threads: int = trial.job["threads"]
        self.options: dict[str, Any] = trial.job["options"]
        #: None in a timing trial, which goes on until the harness ends it.
        self.steps: int | None = None if trial.job["kind"] == "timing" else spec["steps"]
        # float16 gradients need a scaled loss. SGD undoes it through its two rates, with no extra pass.
        self.loss_scale = FP16_LOSS_SCALE if self.precision == "fp16" else 1.0
        self.lr: float = spec["lr"] / self.loss_scale
        self.weight_decay: float = spec["weight_decay"] * self.loss_scale

    def option_or(self, name: str, auto: bool) -> bool:
        """Return and record a switch that the study may leave at "auto"."""
        value = auto if self.options[name] == "auto" else bool(self.options[name])
        trial.describe(**{name: value})
        return value

    @property
    def xla_helps_tensorflow(self) -> bool:
        """XLA fuses the optimiser's passes, but on a CPU its convolutions are slower than TensorFlow's own."""
        return self.device == "cuda" or not self.has_convolutions

    @property
    def fusing_helps(self) -> bool:
        """On a CPU each call wakes threads, which small steps feel. But XLA convolves slowly inside a loop."""
        return self.device == "cpu" and not self.has_convolutions

    @property
    def has_convolutions(self) -> bool:
        return any(layer["kind"] == "conv" for layer in self.layers)

    def initial_weights(self) -> dict[str, Any]:
        return dict(trial.start({}))

    def batch_indices(self) -> Any:
        """Return one row of sample indices per step. A short last batch is dropped: it would recompile."""
        orders = trial.load("order")
        whole = orders.shape[1] // self.batch_size * self.batch_size
        return np.ascontiguousarray(orders[:, :whole]).reshape(-1, self.batch_size)

    def row_numbers(self, rows: int) -> Iterator[int]:
        """Yield, for each step, its row of `batch_indices`."""
        return (step % rows for step in itertools.islice(itertools.count(), self.steps))

    def train_in_calls(
        self, take_steps: Callable[[int, int], None], fuse: bool, wait: Callable[[], Any], **shown: Any
    ) -> None:
        """Train through `take_steps(first, count)`. Fused steps are owed until enough are, or the clock is read."""
        taken = counted = 0

        def catch_up() -> None:
            nonlocal taken
            if counted > taken:
                take_steps(taken, counted - taken)
                taken = counted

        def sync() -> None:
            catch_up()
            wait()

        for _ in trial.steps(itertools.islice(itertools.count(), self.steps), sync=sync, **shown):
            counted += 1
            if not fuse or counted - taken == MOST_FUSED_STEPS:
                catch_up()
        trial.finish()

    def test_scores(self, forward: Callable[[Any], Any]) -> Any:
        """Apply `forward`, from a NumPy batch to class scores, to the test set in batches of one shape."""
        inputs = trial.load("x_test", mmap=True)
        scores = []
        for first in range(0, len(inputs), self.batch_size):
            batch = inputs.take(range(first, first + self.batch_size), axis=0, mode="wrap")
            scores.append(np.asarray(forward(np.asarray(batch)), dtype=np.float32))
        return np.concatenate(scores)[: len(inputs)]
