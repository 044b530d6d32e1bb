"""Links a Keras variable to the Hugging Face tensors that it holds, both ways."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evenbench.runners.foundation_job import LazyTensor
from evenbench.runners.initial_weights import InitialWeights


@dataclass(frozen=True)
class Layout:
    """Hugging Face's tensor is the variable transposed by `axes`, with the first `rows` of those merged."""

    axes: tuple[int, ...] | None = None
    rows: int | None = None
    #: In place of `rows`.
    shape: tuple[int, ...] | None = None


SAME = Layout()
FLAT = Layout(shape=(-1,))
DENSE = Layout((1, 0))
CONVOLUTION = Layout((3, 2, 0, 1))
INTO_HEADS = Layout((1, 2, 0), 2)
FROM_HEADS = Layout((2, 0, 1), 1)
HEADS_FIRST = Layout((0, 2, 1), 2)


@dataclass(frozen=True)
class Link:
    #: Several lie side by side on the variable's last axis.
    names: tuple[str, ...]
    variable: Any
    layout: Layout = SAME
    #: True if the halves of the last axis change places.
    swapped: bool = False

    def load(self, weights: InitialWeights) -> None:
        *outer, last = tuple(self.variable.shape)
        axes = self.layout.axes or tuple(range(len(outer) + 1))
        transposed = tuple((*outer, last // len(self.names))[axis] for axis in axes)
        parts = [
            weights.tensor(name, self._shape(transposed)).reshape(transposed).transpose(np.argsort(axes))
            for name in self.names
        ]
        self.variable.assign(self._swap(np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0].copy()))

    def tensors(self) -> dict[str, LazyTensor]:
        return {name: LazyTensor(partial(self._tensor, index)) for index, name in enumerate(self.names)}

    def _tensor(self, index: int) -> Any:
        parts = np.split(self._swap(self.variable.numpy()), len(self.names), axis=-1)
        part = parts[index].transpose(self.layout.axes or range(len(self.variable.shape)))
        return part.reshape(self._shape(part.shape))

    def _shape(self, transposed: tuple[int, ...]) -> tuple[int, ...]:
        if shape := self.layout.shape:
            return tuple(math.prod(transposed) // -math.prod(shape) if side < 0 else side for side in shape)
        if rows := self.layout.rows:
            return math.prod(transposed[:rows]), math.prod(transposed[rows:])
        return transposed

    def _swap(self, array: Any) -> Any:
        return np.roll(array, array.shape[-1] // 2, axis=-1) if self.swapped else array


def single(name: str, variable: Any, layout: Layout = SAME) -> Iterator[Link]:
    yield Link((name,), variable, layout)


def affine(
    names: str | tuple[str, ...], layer: Any, layout: Layout | None = None, swapped: bool = False
) -> Iterator[Link]:
    """Link a layer with a kernel or a scale, and perhaps a bias and LoRA's factors."""
    names = (names,) if isinstance(names, str) else names
    variables = list(layer.weights)
    if getattr(layer, "lora_enabled", False):
        *variables, down, up = variables
        yield Link((f"{names[0]}.lora_A.default.weight",), down, layout or DENSE)
        yield Link((f"{names[0]}.lora_B.default.weight",), up, DENSE)
    usual = {1: SAME, 2: DENSE, 4: CONVOLUTION}.get(len(variables[0].shape), INTO_HEADS)
    for part, variable, part_layout in zip(("weight", "bias"), variables, (layout or usual, FLAT), strict=False):
        yield Link(tuple(f"{name}.{part}" for name in names), variable, part_layout, swapped)
