"""Lines two tracks up, element for element, and measures how far apart each tensor's updates are."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from evenbench.check.tensor_files import FLOAT32_EPSILON, Array, epsilon_of, is_buffer
from evenbench.check.track import Track

#: The steps before and after some updates.
Interval = tuple[int, int]
#: An update must be this many rounding errors long to prove anything.
MIN_MOVE_IN_EPSILONS = 100


@dataclass(frozen=True)
class Pair:
    """The names of one tensor in the baseline and in the contender."""

    name: str
    other: str


@dataclass(frozen=True)
class Lengths:
    """For each tensor in one interval: of the baseline's update, the contender's, their difference, and rounding."""

    u: Array
    v: Array
    r: Array
    rounding: Array


class Alignment:
    def __init__(self, baseline: Track, contender: Track, pairs: list[Pair] | None = None) -> None:
        """Without `pairs`, the tensors are paired as the contender's sampling matched them."""
        self.baseline = baseline
        self.contender = contender
        self.pairs = _paired(baseline, contender) if pairs is None else pairs
        self.counts = np.array([baseline.notes.counts[pair.name] for pair in self.pairs], int)
        self.offsets = np.cumsum(self.counts) - self.counts
        self.is_trained = np.array([not is_buffer(pair.name) for pair in self.pairs], bool)
        self._ours = _indices([baseline.spans[pair.name] for pair in self.pairs])
        self._theirs = _indices([contender.spans[pair.other] for pair in self.pairs])
        self.start = baseline.start[self._ours]

    @cached_property
    def intervals(self) -> list[Interval]:
        """Between the steps at which both were sampled."""
        steps = sorted(self.baseline.moved.keys() & self.contender.moved.keys())
        return list(pairwise(steps))

    def span(self, index: int) -> slice:
        return slice(self.offsets[index], self.offsets[index] + self.counts[index])

    def updates(self, interval: Interval) -> tuple[Array, Array, Array]:
        """Return the baseline's weights at the interval's start, and both sides' updates."""
        before, after = interval
        w = self.start + self.baseline.moved[before][self._ours]
        u = (self.baseline.moved[after] - self.baseline.moved[before])[self._ours].astype(np.float64)
        v = (self.contender.moved[after] - self.contender.moved[before])[self._theirs].astype(np.float64)
        notes = self.contender.notes
        for index in self._reshuffled:
            span, other = self.span(index), self.pairs[index].other
            if other in notes.doubtful:
                u[span][notes.doubtful[other]] = v[span][notes.doubtful[other]] = 0
            else:
                their_start = self.contender.start[self.contender.spans[other]].astype(np.float32)
                our_order = np.lexsort((u[span], self.start[span].astype(np.float32)))
                v[span][our_order] = v[span][np.lexsort((v[span], their_start))]
        return w, u, v

    def lengths(self, interval: Interval) -> Lengths:
        w, u, v = self.updates(interval)
        steps = interval[1] - interval[0]
        # Rounding errors add up like a random walk. But a narrow type may lose every one of many small updates.
        rounding = self._epsilons * np.where(self._epsilons > FLOAT32_EPSILON, steps, steps**0.5)
        return Lengths(self._norms(u), self._norms(v), self._norms(v - u), rounding * self._norms(w))

    def has_moved(self, lengths: Lengths) -> bool:
        """Did the baseline's trained weights move by clearly more than their rounding?"""
        moving = self.is_trained & (lengths.u > 0)
        return bool(np.sum(lengths.u[moving] ** 2) > MIN_MOVE_IN_EPSILONS**2 * np.sum(lengths.rounding[moving] ** 2))

    def _norms(self, values: Array) -> Array:
        return np.asarray(np.sqrt(np.add.reduceat(np.square(values, dtype=np.float64), self.offsets)))

    @cached_property
    def _reshuffled(self) -> list[int]:
        names = {*self.contender.notes.unordered, *self.contender.notes.doubtful}
        return [index for index, pair in enumerate(self.pairs) if pair.other in names]

    @cached_property
    def _epsilons(self) -> Array:
        """Two sides with one type round alike, however narrow it is."""
        ours = np.array([epsilon_of(self.baseline.notes.dtypes.get(pair.name, "")) for pair in self.pairs])
        theirs = np.array([epsilon_of(self.contender.notes.dtypes.get(pair.other, "")) for pair in self.pairs])
        return np.where(ours == theirs, FLOAT32_EPSILON, np.maximum(ours, theirs))


def namesakes(track: Track) -> list[Pair]:
    return [Pair(name, name) for name in track.notes.counts]


def _indices(spans: list[slice]) -> Array:
    return np.concatenate([np.arange(span.start, span.stop) for span in spans] or [np.zeros(0, int)])


def _paired(baseline: Track, contender: Track) -> list[Pair]:
    common = baseline.moved.keys() & contender.moved.keys()
    early = [step for step in baseline.moving_steps() if step in common][:2]
    pairs = []
    for names, others in contender.notes.matches:
        if len(names) == len(others) == 1:
            pairs.append(Pair(names[0], others[0]))
        else:
            pairs += _by_updates(baseline, names, contender, others, max(early, default=0))
    order = {name: index for index, name in enumerate(baseline.notes.counts)}
    return sorted(pairs, key=lambda pair: order[pair.name])


def _by_updates(baseline: Track, names: list[str], contender: Track, others: list[str], step: int) -> list[Pair]:
    """Pair tensors that start alike, such as zero biases, by their updates' directions. Lengths may rightly differ."""

    def directions(track: Track, tensors: list[str]) -> Array:
        rows = np.stack([track.moved[step][track.spans[name]] for name in tensors])
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        # One more axis, along which lie those that stayed.
        return np.hstack([rows / np.where(lengths > 0, lengths, 1), lengths == 0])

    likeness = directions(baseline, names) @ directions(contender, others).T
    pairs = []
    for row in np.argsort(-likeness.max(axis=1), kind="stable")[: len(others)]:
        column = int(np.argmax(likeness[row]))
        likeness[:, column] = -np.inf
        pairs.append(Pair(names[row], others[column]))
    return pairs
