"""Makes a model's inputs from one example: batches like it, unlike it, padded, and of other shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evenbench.runners.inference_job import Inputs

#: By input: which of its axes is the "batch", and which the "length".
Axes = dict[str, dict[str, int]]
#: Numbers are scaled and moved by so many of their spreads, to reach both sides of a branch on their sign or size.
UNUSUAL = {"larger": (4.0, 0.0), "smaller": (0.1, 0.0), "higher": (1.0, 2.0), "lower": (1.0, -2.0)}


def variable_axes(example: Inputs, takes: Callable[[Inputs], bool]) -> Axes:
    """Find the axes of the batch and of the length, by trying the model on other sizes."""
    first = next(iter(example.values()))
    axes: Axes = {name: {} for name in example}
    candidates = {"batch": [0][: first.ndim], "length": {2: [1], 3: [1, 2]}.get(first.ndim, [])}
    for role, places in candidates.items():
        for axis in places:
            size = first.shape[axis]
            alike = {name: {role: axis} for name, array in example.items() if array.shape[axis : axis + 1] == (size,)}
            if any(takes(resized(example, alike, role, other)) for other in (size + 1, 2 * size, size // 2) if other):
                for name in alike:
                    axes[name][role] = axis
                break
    return axes


def size_of(inputs: Inputs, axes: Axes, role: str) -> int | None:
    return next((inputs[name].shape[found[role]] for name, found in axes.items() if role in found), None)


def resized(inputs: Inputs, axes: Axes, role: str, size: int) -> Inputs:
    """Cut or repeat the inputs along the batch or the length."""
    changed = dict(inputs)
    for name, found in axes.items():
        if role in found:
            changed[name] = inputs[name].take(range(size), axis=found[role], mode="wrap")
    return changed


def masks_in(inputs: Inputs) -> list[str]:
    """Name the inputs that say which places count. The first input is never one."""
    others = list(inputs.items())[1:]
    return [
        name
        for name, array in others
        if array.ndim > 1 and ("mask" in name.lower() or array.dtype == bool or bool((array == 1).all()))
    ]


def drawn_like(example: Inputs, dice: Any, with_integers: bool) -> Inputs:
    """Draw numbers with the example's mean and spread, and integers within its range. Masks stay as they are."""
    inputs = dict(example)
    masks = masks_in(example)
    for position, (name, array) in enumerate(example.items()):
        if name in masks or not array.size:
            continue
        if array.dtype.kind == "f":
            spread = array.std() or 1.0
            # Each row gets a contrast of its own, since nets give much the same answer to all plain noise.
            contrast = dice.uniform(0.5, 1.5, (*array.shape[:1], *[1] * (array.ndim - 1)))
            drawn = array.mean() + spread * contrast * dice.standard_normal(array.shape)
            inputs[name] = np.array(abs(drawn) if array.min() >= 0 and array.std() else drawn, array.dtype)
        elif with_integers and array.dtype.kind in "iu" and (array.ndim > 1 or not position):
            low, high = int(array.min()), int(array.max())
            if low == high and not position:
                low, high = 0, max(high, 1)
            inputs[name] = np.array(dice.integers(low, high, array.shape, endpoint=True), array.dtype)
    return inputs


def unusual(inputs: Inputs) -> dict[str, Inputs]:
    """Return variations that an example seldom shows, by name."""
    masks = masks_in(inputs)
    floats = {name: array for name, array in inputs.items() if array.dtype.kind == "f" and name not in masks}
    found = {}
    for case, (scale, shift) in UNUSUAL.items():
        moved = {name: np.array(scale * each + shift * (each.std() or 1), each.dtype) for name, each in floats.items()}
        if moved:
            found[case] = inputs | moved
    if masks:
        found["padded"] = inputs | {name: _padded(inputs[name]) for name in masks}
    first, array = next(iter(inputs.items()))
    if array.dtype.kind in "iu" and array.ndim > 1:  # Many models find their padding by its token.
        tokens = array.copy()
        tokens[..., (array.shape[-1] + 1) // 2 :] = 0
        found["zeros"] = inputs | {first: tokens}
    return found


def _padded(mask: Any) -> Any:
    """Hide the later half. Whatever the first place holds is taken to mean "counts"."""
    padded = mask.copy()
    padded[..., (mask.shape[-1] + 1) // 2 :] = not mask.flat[0]
    return padded
