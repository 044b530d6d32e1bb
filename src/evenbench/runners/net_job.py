"""The job of the nets family, as every framework's adapter reads it.

Images are NHWC and flatten in that order. A layer's tensors are `NAME.weight`, as (in, out) or
(height, width, in, out), and `NAME.bias`. An LSTM also has `NAME.recurrent`, and its gates are in the order
input, forget, candidate, output.

Beyond the contract in `stepped_job`, an adapter must:

- build `layers`, or name what it can't build under `lacks` and `only` in its contenders.toml;
- load `initial_weights()`, and give `trial.steps` its current ones as `weights`;
- minimise the batch's mean `loss` times `loss_scale`, at the rate `rates[min(step, len(rates) - 1)]`;
- add `l2` times each trained tensor to its gradient, or for AdamW decay it by `decoupled_decay`;
- give `trial.steps` a `predict` that returns `test_scores(forward)`.
"""

from __future__ import annotations

import itertools
from typing import Any, Callable

import numpy as np

from evenbench import trial
from evenbench.runners.stepped_job import FP16_LOSS_SCALE, LoopJob

MOST_FUSED_STEPS = 50
#: Of batch norm: what is added to a variance, and the old value's share in a running statistic.
NORM_EPSILON = 1e-5
NORM_KEPT = 0.9


def walk(layers: list[dict[str, Any]], apply: Callable[..., Any], x: Any) -> Any:
    """Compute the net through `apply(layer, *inputs)`, keeping only the values that a later layer needs."""
    values = {"input": x}
    last_reader = {name: layer["name"] for layer in layers for name in layer["inputs"]}
    for layer in layers:
        values[layer["name"]] = x = apply(layer, *[values[name] for name in layer["inputs"]])
        for name in layer["inputs"]:
            if last_reader[name] == layer["name"]:
                values.pop(name, None)  # A layer may read one value twice.
    return x


def is_running(name: str) -> bool:
    """True for a running statistic of batch norm, which is not trained."""
    return ".running_" in name


class NetJob(LoopJob):
    """A net, its optimiser and its data. While the work is checked, dropout is already off in `layers`."""

    def __init__(self, flattens_early: bool = False) -> None:
        """With `flattens_early`, a net that only flattens its input gets flat data. XLA would copy every batch."""
        super().__init__()
        spec = self.spec
        self.layers: list[dict[str, Any]] = spec["layers"]
        if trial.checking:
            self.layers = [{**layer, "rate": 0.0} for layer in self.layers]
        self.input_shape: tuple[int, ...] = tuple(spec["input_shape"])
        readers = [layer for layer in self.layers if "input" in layer["inputs"]]
        if flattens_early and all(layer["kind"] == "flatten" for layer in readers):
            self.input_shape = tuple(readers[0]["output_shape"])
        self.devices: int = spec["devices"]
        self.loss: str = spec["loss"]
        self.optimizer: str = spec["optimizer"]
        self.momentum: float = spec["momentum"]
        self.nesterov: bool = spec["nesterov"]
        self.beta2: float = spec["beta2"]
        # float16 gradients need a scaled loss. The optimiser's constants undo it, with no extra pass.
        self.loss_scale = FP16_LOSS_SCALE if self.precision == "fp16" else 1.0
        self.epsilon: float = spec["epsilon"] * self.loss_scale
        is_decoupled = self.optimizer == "adamw"
        #: The multiple of a weight that is added to its gradient.
        self.l2: float = 0.0 if is_decoupled else spec["weight_decay"] * self.loss_scale
        self.decoupled_decay: float = spec["weight_decay"] if is_decoupled else 0.0
        #: The learning rate of each step. The last holds from then on.
        self.rates = trial.load("check_rates" if trial.checking else "rates")
        if self.optimizer == "sgd":
            self.rates /= self.loss_scale
        self.lr = float(self.rates[0])
        self.is_scheduled = len(self.rates) > 1

    @property
    def xla_helps_tensorflow(self) -> bool:
        """True if TensorFlow is faster with XLA on this job.

        XLA fuses the optimiser's passes, but on a CPU its convolutions are slower than TensorFlow's own.
        Nor can it hold the exchanges between mirrored devices.
        """
        return self.devices == 1 and (self.device == "cuda" or not self.has("conv"))

    def fusing_helps(self, with_xla: bool) -> bool:
        """True if several steps in one call are faster than a call for each.

        On a CPU each call wakes threads, which small steps feel. But XLA convolves slowly inside a loop.
        """
        return self.device == "cpu" and self.devices == 1 and not (with_xla and self.has("conv"))

    def has(self, kind: str) -> bool:
        return any(layer["kind"] == kind for layer in self.layers)

    def initial_weights(self) -> dict[str, Any]:
        return dict(trial.start({}))

    def data(self, mmap: bool = False) -> tuple[Any, Any, Any]:
        """Return the inputs, the targets, and for each step the rows of both, as (step, 2, sample).

        An RBM's targets are its random numbers. An autoencoder has none, since they are its inputs.
        """
        rows = target_rows = self.batch_indices()
        if self.loss == "contrastive_divergence":
            targets = trial.load("noise")
            target_rows = (np.arange(rows.size, dtype=rows.dtype) % len(targets)).reshape(rows.shape)
        else:
            targets = None if self.spec["reconstructs"] else trial.load("y_train", mmap)
        return self._inputs("x_train", mmap), targets, np.stack([rows, target_rows], axis=1)

    def _inputs(self, name: str, mmap: bool) -> Any:
        return trial.load(name, mmap).reshape(-1, *self.input_shape)

    def step_numbers(self) -> Any:
        return itertools.islice(itertools.count(), self.steps)

    def train_in_calls(
        self, take_steps: Callable[[int, int], None], fuse: bool, wait: Callable[[], Any], **callbacks: Any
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

        for _ in trial.steps(self.step_numbers(), sync=sync, **callbacks):
            counted += 1
            if not fuse or counted - taken == MOST_FUSED_STEPS:
                catch_up()
        trial.finish()

    def test_scores(self, forward: Callable[[Any], Any]) -> Any:
        """Apply `forward`, from a NumPy batch to the net's outputs, to the test set in batches of one shape."""
        inputs = self._inputs("x_test", mmap=True)
        scores = [np.array(forward(np.asarray(inputs[rows])), np.float32) for rows in self.test_batches(len(inputs))]
        return np.concatenate(scores)[: len(inputs)]
