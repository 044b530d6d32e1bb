"""Files of tensors that a contender wrote, read one tensor at a time."""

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


def step_file(folder: Path, step: int) -> Path:
    return folder / f"step-{step}.safetensors"


def kept_steps(folder: Path) -> list[int]:
    """Return the steps after which a folder has tensors."""
    return sorted(int(path.stem.removeprefix("step-")) for path in folder.glob("step-[1-9]*.safetensors"))


class TensorFile:
    def __init__(self, path: Path) -> None:
        file = self._file = _open(path)
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
        self.shapes: dict[str, tuple[int, ...]] = {name: shape for name, shape in shapes.items() if math.prod(shape)}
        #: The types that the tensors had in the contender, and any other notes.
        self.dtypes: dict[str, str] = file.metadata() or {}

    def __getitem__(self, name: str) -> Array:
        return without_masks(self._file.get_tensor(name))


def _open(path: Path) -> Any:
    return safe_open(path, "numpy")


def without_masks(values: Array) -> Array:
    """Replace a mask's -inf, which never changes and would turn every difference into NaN."""
    return np.where(values == -np.inf, 0, values) if values.min() == -np.inf else values


def epsilon_of(dtype: str) -> float:
    """Return a type's relative rounding."""
    return next((epsilon for word, epsilon in EPSILONS if word in dtype), FLOAT32_EPSILON)


def is_buffer(name: str) -> bool:
    """Is this the name of a running statistic? Frameworks rightly update those in different ways."""
    last = name.replace(".", "/").rpartition("/")[2]
    return last.startswith(("running_", "moving_")) or last in ("mean", "var") or "batch_stats" in name


def dot(first: Array, second: Array) -> float:
    # einsum, since BLAS would wake threads that then spin beside the next trial.
    return float(np.einsum("i,i->", first.ravel(), second.ravel(), dtype=np.float64))


def norm(array: Array) -> float:
    return math.sqrt(dot(array, array))
