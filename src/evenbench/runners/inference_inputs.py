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


def variable_axes(example: Inputs, answer: Callable[[Inputs], Any]) -> Axes:
    """Find the axes of the batch and of the length, by trying the model on other sizes.

    `answer` gives its first output, or None if it does not take the inputs.
    """
    first = next(iter(example.values()))
    varying: dict[int, Axes] = {}
    for axis in range(first.ndim if first.ndim <= 3 else 1):
        size = first.shape[axis]
        alike = {name: {"any": axis} for name, array in example.items() if array.shape[axis : axis + 1] == (size,)}
        others = filter(None, (size + 1, 2 * size, size // 2))
        if any(answer(resized(example, alike, "any", other)) is not None for other in others):
            varying[axis] = alike
    # PyTorch's recurrent nets and attention take the time first, unless they are told otherwise.
    is_time_first = {0, 1} <= varying.keys() and _mixes(example, varying[0], answer)
    batch = 1 if is_time_first and not _mixes(example, varying[1], answer) else 0
    length = next((axis for axis in varying if axis != batch), -1)
    roles = {"batch": batch, "length": length}
    return {name: {role: axis for role, axis in roles.items() if name in varying.get(axis, ())} for name in example}


def _mixes(example: Inputs, along: Axes, answer: Callable[[Inputs], Any]) -> bool:
    """True unless the answer to two entries along an axis holds the answer to the second alone."""
    pair = drawn_like(resized(example, along, "any", 2), np.random.default_rng(0), list(example)[:1])
    second = pair | {name: pair[name].take([1], found["any"]) for name, found in along.items()}
    both, alone = answer(pair), answer(second)
    if both is None or alone is None or both.ndim != alone.ndim:
        return True
    axes = [axis for axis in range(both.ndim) if (both.shape[axis], alone.shape[axis]) == (2, 1)]
    return len(axes) != 1 or not np.allclose(both.take([1], axes[0]), alone, 1e-3, 1e-4 * abs(alone).max())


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


def drawn_like(example: Inputs, dice: Any, names: list[str]) -> Inputs:
    """Draw these inputs anew: numbers with the example's mean and spread, and integers within its range."""
    inputs = dict(example)
    masks = masks_in(example)
    for position, (name, array) in enumerate(example.items()):
        if name in masks or name not in names or not array.size:
            continue
        if array.dtype.kind == "f":
            spread = array.std() or 1.0
            # Each row gets a contrast of its own, since nets give much the same answer to all plain noise.
            contrast = dice.uniform(0.5, 1.5, (*array.shape[:1], *[1] * (array.ndim - 1)))
            drawn = array.mean() + spread * contrast * dice.standard_normal(array.shape)
            inputs[name] = np.array(abs(drawn) if array.min() >= 0 and array.std() else drawn, array.dtype)
        elif array.dtype.kind in "iu" and (array.ndim > 1 or not position):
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
    (first, array), *others = inputs.items()
    for number, (name, each) in enumerate(others):
        if each.dtype.kind in "iu" and name not in masks:  # Lengths, kinds of token, a second id.
            found[f"integers-{number}"] = inputs | {name: np.array(each // 2 if each.any() else each + 1)}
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
