"""A contender's weights at the start and after the checked steps, read one tensor at a time."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Array = NDArray[Any]
EPSILONS = (("bfloat16", 2.0**-7), ("float16", 2.0**-10), ("float64", 2.0**-52))
FLOAT32_EPSILON = 2.0**-23
#: An update must be this many rounding errors long to prove anything.
MIN_MOVE_IN_EPSILONS = 100


def snapshot_file(folder: Path, step: int) -> Path:
    return folder / f"step-{step}.safetensors"


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._open(0) as file:
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
            self.dtypes: dict[str, str] = file.metadata() or {}
        self.shapes = {name: shape for name, shape in shapes.items() if math.prod(shape)}

    def at(self, step: int, name: str) -> Array:
        with self._open(step) as file:
            # A mask's -inf never changes, and would turn every difference into NaN.
            return np.asarray(np.nan_to_num(file.get_tensor(name), copy=False, neginf=0.0))

    def update(self, step: int, name: str) -> Array:
        return np.asarray(self.at(step, name) - self.at(0, name))

    def size(self, name: str) -> int:
        return math.prod(self.shapes[name])

    def epsilon(self, name: str) -> float:
        """Return the relative rounding of the type that the tensor had in the contender."""
        dtype = self.dtypes.get(name, "")
        return next((epsilon for word, epsilon in EPSILONS if word in dtype), FLOAT32_EPSILON)

    def moved(self, before: int, after: int) -> bool:
        """Did the trained weights move by clearly more than their rounding?"""
        distance = rounding = 0.0
        for name in self.shapes:
            if not is_buffer(name):
                start = self.at(before, name)
                if length := norm(self.at(after, name) - start):
                    distance += length**2
                    rounding += (self.epsilon(name) * norm(start)) ** 2
        return distance > MIN_MOVE_IN_EPSILONS**2 * rounding

    def _open(self, step: int) -> Any:
        return safe_open(snapshot_file(self.folder, step), "numpy")


def is_buffer(name: str) -> bool:
    """Is this the name of a running statistic? Frameworks rightly update those in different ways."""
    last = name.replace(".", "/").rpartition("/")[2]
    return last.startswith(("running_", "moving_")) or last in ("mean", "var") or "batch_stats" in name


def dot(first: Array, second: Array) -> float:
    # einsum, since BLAS would wake threads that then spin beside the next trial.
    return float(np.einsum("i,i->", first.ravel(), second.ravel(), dtype=np.float64))


def norm(array: Array) -> float:
    return math.sqrt(dot(array, array))
