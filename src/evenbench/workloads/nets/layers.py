"""The layer vocabulary: reads declared layers, works out their shapes, and draws initial weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.errors import SettingError, suggest

#: Each kind's keys, the first of which is the kind's own name, as in `{conv: 20, kernel: 5}`.
KEYS = {
    "dense": ("dense",),
    "conv": ("conv", "kernel", "stride"),
    "maxpool": ("maxpool", "stride"),
    "flatten": (),
    "relu": (),
    "tanh": (),
    "sigmoid": (),
}
MAX_PARAMETERS = 500_000_000
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    kind: str
    name: str
    input_shape: Shape
    size: int = 0
    kernel: int = 0
    stride: int = 1

    @property
    def output_shape(self) -> Shape:
        if self.kind in ("dense", "flatten"):
            return (self.size or math.prod(self.input_shape),)
        if self.kind in ("conv", "maxpool"):
            *sides, channels = self.input_shape
            return (*((side - self.kernel) // self.stride + 1 for side in sides), self.size or channels)
        return self.input_shape

    @property
    def weight_shape(self) -> Shape | None:
        window = {"dense": (), "conv": (self.kernel, self.kernel)}.get(self.kind)
        return None if window is None else (*window, self.input_shape[-1], self.size)


def build_layers(declared: list[str | dict[str, Any]], input_shape: Shape, classes: int) -> list[Layer]:
    layers: list[Layer] = []

    def add(kind: str, **sizes: int) -> None:
        number = 1 + sum(layer.kind == kind for layer in layers)
        shape = layers[-1].output_shape if layers else input_shape
        layers.append(Layer(kind, f"{kind}{number}", shape, **sizes))

    for index, entry in enumerate(declared):
        path = ("layers", index)
        kind, sizes = _parse(entry, path)
        shape = layers[-1].output_shape if layers else input_shape
        if "kernel" in sizes and (len(shape) != 3 or min(shape[:2]) < sizes["kernel"]):
            needed = f"images of at least {sizes['kernel']}×{sizes['kernel']}"
            raise SettingError(path, f"{kind} needs {needed}, but its input has the shape {_show(shape)}.")
        if kind in ("dense", "flatten") and len(shape) > 1:
            add("flatten")
        if kind != "flatten":
            add(kind, **sizes)

    last = ("layers", len(declared) - 1)
    if not layers or layers[-1].kind != "dense" or layers[-1].size < classes:
        raise SettingError(last, f"the net must end in one score per class. End it with {{dense: {classes}}}.")
    parameters = sum(math.prod(layer.weight_shape or (0,)) for layer in layers)
    if parameters > MAX_PARAMETERS:
        raise SettingError(("layers",), f"{parameters:,} weights are over the limit of {MAX_PARAMETERS:,}.")
    return layers


def initial_weights(layers: list[Layer], random: np.random.Generator) -> dict[str, NDArray[np.float32]]:
    """Glorot-uniform weights, of variance 2 / (fan in + fan out), and zero biases."""
    weights = {}
    for layer in layers:
        if shape := layer.weight_shape:
            limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
            weights[f"{layer.name}.weight"] = (random.random(shape, np.float32) - 0.5) * (2 * limit)
            weights[f"{layer.name}.bias"] = np.zeros(layer.size, np.float32)
    return weights


def _parse(entry: str | dict[str, Any], path: tuple[str | int, ...]) -> tuple[str, dict[str, int]]:
    fields = {entry.lower(): None} if isinstance(entry, str) else {k.lower(): v for k, v in entry.items()}
    kind = next((key for key in fields if key in KEYS), None)
    if kind is None:
        name = next((key for key in fields if key not in ("kernel", "stride")), "")
        advice = "The loss applies it already." if name == "softmax" else suggest(name, KEYS)
        raise SettingError(path, f"unknown layer {name!r}. {advice}")
    sizes: dict[str, int] = {}
    for key, value in fields.items():
        if key == kind and not KEYS[kind] and value is None:
            continue
        if key not in KEYS[kind]:
            raise SettingError((*path, key), f"{kind} takes no {key!r}. {suggest(key, KEYS[kind])}")
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            raise SettingError((*path, key), f"{key} needs a whole number above zero, as in {{{key}: 2}}.")
        sizes[key] = value
    if kind == "maxpool":
        return kind, {"kernel": sizes[kind], "stride": sizes.get("stride", sizes[kind])}
    if kind == "conv" and "kernel" not in sizes:
        raise SettingError(path, f"conv needs its kernel's size, as in {{conv: {sizes[kind]}, kernel: 3}}.")
    return kind, {("size" if key == kind else key): value for key, value in sizes.items()}


def _show(shape: Shape) -> str:
    return "×".join(map(str, shape))
