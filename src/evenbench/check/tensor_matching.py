"""Pairs two contenders' tensors: by name, or else by their initial values in whatever layout."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import dataclass

import numpy as np

from evenbench.check.snapshots import Array, Snapshots, is_buffer, norm


@dataclass(frozen=True)
class Pair:
    """The names of one tensor in the baseline and in the contender."""

    name: str
    other: str
    #: The transposition that gives the baseline's layout, or None where only sorting by value does.
    axes: tuple[int, ...] | None

    def updates(self, baseline: Snapshots, contender: Snapshots, step: int) -> tuple[Array, Array, Array]:
        """Return the initial values and both updates, flat and element for element."""
        initial = baseline.at(0, self.name).ravel()
        ours = baseline.update(step, self.name).ravel()
        theirs = contender.update(step, self.other)
        if self.axes is not None:
            return initial, ours, theirs.transpose(self.axes).ravel()
        their_initial = contender.at(0, self.other).ravel().astype(np.float32)
        our_order = np.lexsort((ours, initial.astype(np.float32)))
        their_order = np.lexsort((theirs.ravel(), their_initial))
        return initial[our_order], ours[our_order], theirs.ravel()[their_order]


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    only_in_baseline: list[str]
    only_in_contender: list[str]


def pair_tensors(baseline: Snapshots, contender: Snapshots, step: int) -> Pairing:
    pairs = []
    for name in baseline.shapes:
        if contender.shapes.get(name) == baseline.shapes[name]:
            ours, theirs = baseline.at(0, name), contender.at(0, name)
            # Loading into a narrower type rounds the values.
            if norm(ours - theirs) <= max(baseline.epsilon(name), contender.epsilon(name)) * norm(ours):
                pairs.append(Pair(name, name, tuple(range(ours.ndim))))

    paired = {pair.name for pair in pairs}
    candidates: dict[bytes, list[str]] = {}
    for name in contender.shapes:
        if name not in paired:
            candidates.setdefault(_values_key(contender, name), []).append(name)
    unpaired = []
    for name in baseline.shapes:
        if name in paired:
            continue
        others = candidates.get(_values_key(baseline, name), [])
        options = [Pair(name, other, _axes(baseline.at(0, name), contender.at(0, other))) for other in others]
        if not options:
            unpaired.append(name)
            continue
        # Zero biases of one size all start alike, so only their updates tell which is which.
        best = min(options, key=lambda pair: _mismatch(*pair.updates(baseline, contender, step)[1:]))
        pairs.append(best)
        others.remove(best.other)
    order = {name: index for index, name in enumerate(baseline.shapes)}
    pairs.sort(key=lambda pair: order[pair.name])
    return Pairing(pairs, unpaired, [name for names in candidates.values() for name in names])


def _values_key(snapshots: Snapshots, name: str) -> bytes:
    """Return a key that is equal for tensors with the same initial values in any layout."""
    values = np.sort(snapshots.at(0, name).astype(np.float32), axis=None) + np.float32(0)  # -0 becomes 0.
    return hashlib.sha256(values.data).digest() + bytes([is_buffer(name)])


def _axes(ours: Array, theirs: Array) -> tuple[int, ...] | None:
    """Find the transposition that turns the contender's tensor into the baseline's."""
    wanted = ours.astype(np.float32).ravel()
    for axes in itertools.islice(itertools.permutations(range(theirs.ndim)), 120):
        moved = theirs.transpose(axes)
        if moved.squeeze().shape == ours.squeeze().shape and np.array_equal(moved.astype(np.float32).ravel(), wanted):
            return axes
    return None


def _mismatch(ours: Array, theirs: Array) -> float:
    """Return the distance between two updates' directions.

    Their lengths are left out, so that another learning rate does not confuse the pairing.
    """
    return norm(ours / (norm(ours) or 1) - theirs / (norm(theirs) or 1))
