"""Times a model's calls, and answers the check with the very function that is timed.

A call takes NumPy arrays by the inputs' names, and ends when its outputs are arrays on the host.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from evenbench import trial

Inputs = dict[str, Any]
Call = Callable[[Inputs], Sequence[Any]]
#: The check sees at most about this many values of one output, evenly spread.
MOST_VALUES = 2**15
#: Of one leg's calls, the times of at most so many are kept, evenly spread.
MOST_TIMES = 256
#: How far a number of each row is moved, so that no input comes twice.
STAMP = 1e-3


def serve(call: Call, compiles_each_shape: bool = False) -> None:
    """Let the harness time and check `call` until it ends this process."""
    if not trial.job:
        raise RuntimeError("`serve` needs the harness. Make this script a contender of the workload `infer`.")
    trial.describe(compiles_each_shape=compiles_each_shape)
    folder = Path(trial.job["model"]["inputs"])
    stream = unseen_inputs([read_inputs(path) for path in sorted(folder.glob("usual-*.npz"))])
    loop = trial._running = CallLoop(call)
    loop.enter(None, lambda: None, None, None)
    for inputs in stream:
        loop.take(inputs)


class CallLoop(trial.Loop):
    """Runs the clock during calls alone, so that making their inputs is in no figure."""

    def __init__(self, call: Call) -> None:
        super().__init__()
        self.call = call
        self.call_s: list[float] = []

    def take(self, inputs: Inputs) -> None:
        started = perf_counter()
        for output in self.call(inputs):
            np.asarray(output)  # A lazy result is waited for here.
        seconds = perf_counter() - started
        self.seconds += seconds
        self.call_s.append(seconds)
        self.clock_started = perf_counter()
        self.step_done()

    def leg_details(self, timed: int) -> dict[str, Any]:
        times, self.call_s = self.call_s[len(self.call_s) - timed :], []
        return {"call_s": times[:: -(-timed // MOST_TIMES) or 1]}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["do"] != "answers":
            return super().answer(request)
        write_answers(self.call, Path(request["folder"]), request["cases"], Path(request["path"]))
        return {}


def read_inputs(path: Path) -> Inputs:
    with np.load(path) as arrays:
        return dict(arrays)


def copied(inputs: Inputs) -> Inputs:
    return {name: array.copy() for name, array in inputs.items()}


def unseen_inputs(usual: list[Inputs]) -> Iterator[Inputs]:
    """Yield fresh copies of these batches for ever, each changed a little, so that a cache of answers has no hits."""
    dice = np.random.default_rng(trial.seed)
    floats = [name for name, array in usual[0].items() if array.dtype.kind == "f" and array.size]
    name = floats[0] if floats else next(iter(usual[0]))
    while True:
        for batch, other in zip(usual, [*usual[1:], usual[0]], strict=True):
            inputs = copied(batch)
            array = inputs[name]
            if floats:
                rows = array.reshape(len(array) if array.ndim else 1, -1)
                rows[:, dice.integers(rows.shape[1])] *= 1 + STAMP * dice.random()
                rows[:, 0] += STAMP * dice.random()
            else:  # Another batch's value at the same place is sure to be allowed there.
                np.copyto(array, other[name], where=dice.random(array.shape) < 0.5)
            yield inputs


def write_answers(call: Call, folder: Path, cases: Sequence[str], path: Path) -> dict[str, str]:
    """Save a sample of each case's outputs, and which cases the call refused or altered. Return the refusals."""
    arrays = {}
    notes: dict[str, Any] = {"refused": {}, "altered": {}}
    for case in cases:
        original = read_inputs(folder / f"{case}.npz")
        inputs = copied(original)
        try:
            outputs = [np.array(output) for output in call(inputs)]
        except Exception as error:
            notes["refused"][case] = " ".join(str(error).split())[:200] or type(error).__name__
            continue
        for name, array in original.items():
            if inputs[name].tobytes() != array.tobytes():
                notes["altered"][case] = name
        for number, output in enumerate(outputs):
            arrays[f"{case}/{number}/shape"] = np.array(output.shape, np.int64)
            arrays[f"{case}/{number}/values"] = _sample(output)
        if outputs and outputs[0].ndim > 1 and outputs[0].shape[-1] > 1:
            arrays[f"{case}/top"] = outputs[0].argmax(-1)
    np.savez(path, notes=json.dumps(notes), **arrays)  # type: ignore[arg-type]
    return dict(notes["refused"])


def _sample(output: Any) -> Any:
    stride = max(1, output.size // MOST_VALUES)
    while math.gcd(stride, output.size) > 1:  # It would pass over whole columns.
        stride += 1
    return output.reshape(-1)[::stride].astype(float)
