"""The job of the nets family, as every framework's adapter reads it.

Images are NHWC and flatten in that order. A layer's tensors are `NAME.weight`, as (in, out) or
(height, width, in, out), and `NAME.bias`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from evenbench import trial
from evenbench.runners.stepped_job import FP16_LOSS_SCALE, SteppedJob

MOST_FUSED_STEPS = 50


class NetJob(SteppedJob):
    def __init__(self) -> None:
        super().__init__()
        spec = self.spec
        self.layers: list[dict[str, Any]] = spec["layers"]
        self.input_shape: tuple[int, ...] = tuple(spec["input_shape"])
        self.momentum: float = spec["momentum"]
        self.nesterov: bool = spec["nesterov"]
        # float16 gradients need a scaled loss. SGD undoes it through its two rates, with no extra pass.
        self.loss_scale = FP16_LOSS_SCALE if self.precision == "fp16" else 1.0
        self.lr: float = spec["lr"] / self.loss_scale
        self.weight_decay: float = spec["weight_decay"] * self.loss_scale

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
        scores = [np.asarray(forward(np.asarray(inputs[rows])), np.float32) for rows in self.test_batches(len(inputs))]
        return np.concatenate(scores)[: len(inputs)]
