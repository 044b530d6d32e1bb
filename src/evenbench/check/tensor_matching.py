"""Chooses which weights are sampled, and finds the same ones in a contender: by name, or by value in any layout."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from evenbench.check.tensor_files import Array, TensorFile, epsilon_of, is_buffer, norm

#: Of each tensor. A model with many tensors keeps fewer of each.
MOST_VALUES = 8192
FEWEST_VALUES = 64
VALUES_IN_ALL = 150_000


@dataclass
class Sampling:
    """Where a contender's weights are sampled, and which of the baseline's those are."""

    positions: dict[str, Array] = field(default_factory=dict)
    #: The baseline's and the contender's names of tensors that start alike. Only their updates tell several apart.
    matches: list[tuple[list[str], list[str]]] = field(default_factory=list)
    #: Its tensors in a layout that no transposition gives, which are compared in the order of their values.
    unordered: list[str] = field(default_factory=list)
    #: Of its larger such tensors: the places in the sample whose value occurs twice, so that its element is in doubt.
    doubtful: dict[str, list[int]] = field(default_factory=dict)


def sample_alone(start: TensorFile) -> Sampling:
    """Sample a baseline, or a twin of it."""
    most = _most_values(start)
    positions = {name: _positions(math.prod(shape), most) for name, shape in start.shapes.items()}
    return Sampling(positions, [([name], [name]) for name in positions])


def sample_like(baseline: TensorFile, contender: TensorFile) -> Sampling:
    most = _most_values(baseline)
    sampling = Sampling({name: _positions(math.prod(shape), most) for name, shape in contender.shapes.items()})
    namesakes = {name for name in baseline.shapes if _starts_alike(baseline, contender, name)}
    sampling.matches = [([name], [name]) for name in baseline.shapes if name in namesakes]

    by_values: dict[bytes, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, file in enumerate((baseline, contender)):
        for name in file.shapes:
            if name not in namesakes:
                by_values[_values_key(file, name)][side].append(name)
    for names, others in by_values.values():
        if names and others:
            sampling.matches.append((names, others))
            by_shape = {baseline.shapes[name]: name for name in names}
            for other in others:
                _follow_layout(sampling, other, baseline[by_shape.get(contender.shapes[other], names[0])], contender)
    return sampling


def _most_values(file: TensorFile) -> int:
    return max(FEWEST_VALUES, min(MOST_VALUES, VALUES_IN_ALL // max(1, len(file.shapes)))) // 2 * 2


@lru_cache(maxsize=256)
def _positions(size: int, most: int) -> Array:
    if size <= most:
        return np.arange(size)
    # This generator's numbers are the same in every version of NumPy, and so on every site.
    return np.sort(np.random.RandomState(0).randint(size, size=most, dtype=np.int64))


def _starts_alike(baseline: TensorFile, contender: TensorFile, name: str) -> bool:
    if contender.shapes.get(name) != baseline.shapes[name]:
        return False
    ours, theirs = baseline[name], contender[name]
    # Loading into a narrower type rounds the values.
    epsilon = max(epsilon_of(file.dtypes.get(name, "")) for file in (baseline, contender))
    return np.array_equal(ours, theirs) or norm(ours - theirs) <= 4 * epsilon * norm(ours)


def _values_key(file: TensorFile, name: str) -> bytes:
    """Return a key that is equal for tensors with the same initial values in any layout."""
    values = np.sort(file[name].astype(np.float32), axis=None) + np.float32(0)  # -0 becomes 0.
    return hashlib.sha256(values.data).digest() + bytes([is_buffer(name)])


def _follow_layout(sampling: Sampling, name: str, ours: Array, contender: TensorFile) -> None:
    """Move a tensor's positions to where the contender keeps the baseline's sampled elements."""
    theirs = contender[name].astype(np.float32)
    ours = ours.astype(np.float32)
    positions = sampling.positions[name]
    axes = _axes(ours, theirs)
    if axes is not None:
        if theirs.ndim > 1:
            moved = np.unravel_index(positions, theirs.transpose(axes).shape)
            sampling.positions[name] = np.ravel_multi_index([moved[axis] for axis in np.argsort(axes)], theirs.shape)
    elif len(positions) == theirs.size:
        sampling.unordered.append(name)
    else:
        order = np.argsort(theirs, axis=None)
        in_order, wanted = theirs.ravel()[order], ours.ravel()[positions]
        first, last = np.searchsorted(in_order, wanted, "left"), np.searchsorted(in_order, wanted, "right")
        sampling.positions[name] = order[first]
        sampling.doubtful[name] = np.flatnonzero(last - first > 1).tolist()


def _axes(ours: Array, theirs: Array) -> tuple[int, ...] | None:
    """Find the transposition that turns the contender's tensor into the baseline's."""
    for axes in itertools.islice(itertools.permutations(range(theirs.ndim)), 120):
        moved = theirs.transpose(axes)
        if moved.squeeze().shape == ours.squeeze().shape and np.array_equal(moved.ravel(), ours.ravel()):
            return axes
    return None
