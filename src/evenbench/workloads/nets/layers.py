"""Joins declared layers into a graph, works out their shapes, and draws initial weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.errors import SettingError
from evenbench.workloads.nets.declarations import KeyPath, parse
from evenbench.workloads.nets.sources import DataShape

MAX_LAYERS = 400
MAX_PARAMETERS = 500_000_000
#: Of one sample: (features,), (steps, features) or (height, width, channels).
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    kind: str
    name: str
    #: The layers that feed it, or "input". Only an `add` has two.
    inputs: tuple[str, ...]
    input_shape: Shape
    output_shape: Shape
    #: Units, filters, or the channels of an `lrn`'s window.
    size: int = 0
    kernel: int = 0
    stride: int = 1
    #: Before and after, for rows and for columns.
    padding: tuple[tuple[int, int], ...] = ((0, 0), (0, 0))
    is_same: bool = False
    bias: bool = True
    #: The share that a `dropout` drops.
    rate: float = 0.0
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 2.0
    vocabulary: int = 0

    @property
    def tensors(self) -> dict[str, Shape]:
        """The shape of each of its tensors."""
        inputs = self.input_shape[-1]
        size = self.size
        gates = 4 * size
        shapes: dict[str, dict[str, Shape]] = {
            "dense": {"weight": (inputs, size), "bias": (size,)},
            "conv": {"weight": (self.kernel, self.kernel, inputs, size), "bias": (size,)},
            "batchnorm": dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (inputs,)),
            "embedding": {"weight": (self.vocabulary, size)},
            "lstm": {"weight": (inputs, gates), "recurrent": (size, gates), "bias": (gates,)},
            "rbm": {"weight": (inputs, size), "bias": (size,), "visible_bias": (inputs,)},
        }
        return {part: shape for part, shape in shapes.get(self.kind, {}).items() if self.bias or part != "bias"}


class Graph:
    """A net's layers with their shapes, in an order in which they can be computed."""

    def __init__(self, declared: list[Any], outline: DataShape) -> None:
        self.layers: list[Layer] = []
        self._outline = outline
        self._last_name = "input"
        #: Of the last layer's output.
        self.shape = outline.input_shape
        self._chain(declared, ("layers",))
        self._flatten()
        parameters = parameters_of(self.layers)
        if parameters > MAX_PARAMETERS:
            raise SettingError(("layers",), f"{parameters:,} weights are over the limit of {MAX_PARAMETERS:,}.")
        if not parameters:
            raise SettingError(("layers",), "there is nothing to train. Add a layer with weights, such as dense.")

    def _chain(self, declared: list[Any], path: KeyPath) -> None:
        parsed = [parse(layer, (*path, index)) for index, layer in enumerate(declared)]
        for index, (kind, keys) in enumerate(parsed):
            # Batch norm cancels a bias, whose gradient would then be only rounding noise.
            is_cancelled = index + 1 < len(parsed) and parsed[index + 1][0] == "batchnorm"
            self._declare(kind, keys | {"bias": keys.get("bias", True) and not is_cancelled}, (*path, index))
            if len(self.layers) > MAX_LAYERS:
                raise SettingError(("layers",), f"a net may have at most {MAX_LAYERS} layers.")

    def _declare(self, kind: str, keys: dict[str, Any], path: KeyPath) -> None:
        def need(holds: bool, what: str) -> None:
            if not holds:
                raise SettingError(path, f"{kind} needs {what}, but its input has the shape {show(self.shape)}.")

        named = {"classes": self._outline.classes, "inputs": math.prod(self._outline.input_shape)}
        value = keys.get(kind)
        size: Any = named[value] if isinstance(value, str) else value
        match kind:
            case "dense" | "rbm":
                self._flatten()
                self._add(kind, (size,) if kind == "dense" else self.shape, size=size, bias=keys["bias"])
            case "conv" | "maxpool" | "avgpool":
                need(len(self.shape) == 3, "images, as height×width×channels")
                window = self._window(kind, keys, path)
                sides = [side + sum(pads) for side, pads in zip(self.shape, window["padding"], strict=False)]
                least = [window["kernel"] - sum(pads) for pads in window["padding"]]
                need(min(sides) >= window["kernel"], f"images of at least {show(tuple(least))}")
                sides = [(side - window["kernel"]) // window["stride"] + 1 for side in sides]
                if kind == "conv":
                    self._add(kind, (*sides, size), **window, size=size, bias=keys["bias"])
                else:
                    self._add(kind, (*sides, self.shape[-1]), **window)
            case "lrn":
                need(len(self.shape) == 3, "images, as height×width×channels")
                constants = {key: float(keys[key]) for key in ("alpha", "beta", "k") if key in keys}
                self._add(kind, self.shape, size=size, **constants)
            case "batchnorm":
                need(len(self.shape) != 2, "images or rows of features")
                self._add(kind, self.shape)
            case "embedding":
                need(not self.layers and len(self.shape) == 1, "to come first, on rows of token numbers")
                self._add(kind, (*self.shape, size), size=size, vocabulary=self._outline.vocabulary)
            case "lstm":
                need(len(self.shape) > 1, "sequences, as steps×features, or images")
                if len(self.shape) == 3:
                    self._add("reshape", (self.shape[0], math.prod(self.shape[1:])))
                self._add(kind, (self.shape[0], size) if keys.get("sequences") else (size,), size=size)
            case "residual":
                self._residual(keys, path)
            case "flatten":
                self._flatten()
            case "dropout":
                self._add(kind, self.shape, rate=float(size))
            case _:
                self._add(kind, self.shape)

    def _window(self, kind: str, keys: dict[str, Any], path: KeyPath) -> dict[str, Any]:
        """Return the fields of a layer that slides a window over an image."""
        kernel = keys["kernel" if kind == "conv" else kind]
        stride = keys.get("stride", 1 if kind == "conv" else kernel)
        padding = keys.get("padding", 0)
        if padding != "same":
            is_same = stride == 1 and kernel == 2 * padding + 1 > 1
            return {"kernel": kernel, "stride": stride, "padding": ((padding, padding),) * 2, "is_same": is_same}
        if kind != "conv" and (stride > kernel or (stride == 1 and kernel % 2 == 0)):
            raise SettingError(path, "`same` needs a stride up to the pool's size, and at stride 1 an odd size.")
        totals = [max(0, (math.ceil(side / stride) - 1) * stride + kernel - side) for side in self.shape[:2]]
        pads = tuple((total // 2, total - total // 2) for total in totals)
        return {"kernel": kernel, "stride": stride, "padding": pads, "is_same": any(totals)}

    def _residual(self, keys: dict[str, Any], path: KeyPath) -> None:
        start = (self._last_name, self.shape)
        ends = []
        for branch in ("residual", "shortcut"):
            self._last_name, self.shape = start
            self._chain(keys.get(branch, []), (*path, branch))
            ends.append((self._last_name, self.shape))
        (body, shape), (shortcut, other) = ends
        if shape != other or body == shortcut:
            problem = f"can't add its layers' output of {show(shape)} to the {show(other)} beside it"
            raise SettingError(path, f"residual {problem}. Use `padding: same`, or a `shortcut` of layers.")
        self._add("add", shape)
        self.layers[-1] = replace(self.layers[-1], inputs=(body, shortcut))

    def _flatten(self) -> None:
        if len(self.shape) > 1:
            self._add("flatten", (math.prod(self.shape),))

    def _add(self, kind: str, shape: Shape, **fields: Any) -> None:
        name = f"{kind}{1 + sum(layer.kind == kind for layer in self.layers)}"
        self.layers.append(Layer(kind, name, (self._last_name,), self.shape, shape, **fields))
        self._last_name = name
        self.shape = shape


def parameters_of(layers: list[Layer]) -> int:
    shapes = (shape for layer in layers for part, shape in layer.tensors.items() if not part.startswith("running"))
    return sum(map(math.prod, shapes))


def initial_weights(layers: list[Layer], random: np.random.Generator) -> dict[str, NDArray[np.float32]]:
    """Draw Glorot-uniform weights, of variance 2 / (fan in + fan out). Biases are 0, but for a forget gate's 1."""
    weights = {}
    for layer in layers:
        for part, shape in layer.tensors.items():
            if len(shape) > 1:
                limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
                values = (random.random(shape, np.float32) - 0.5) * (2 * limit)
            else:
                values = np.full(shape, 1 if part in ("weight", "running_var") else 0, np.float32)
                if layer.kind == "lstm":
                    values[layer.size : 2 * layer.size] = 1
            weights[f"{layer.name}.{part}"] = values
    return weights


def show(shape: Shape) -> str:
    return "×".join(map(str, shape))
