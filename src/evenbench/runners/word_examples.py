"""word2vec's training examples in batches, for frameworks that have no word2vec of their own.

An example's hidden vector is the weighted sum of its `inputs`. Its loss is the sum over its `targets` of
−log σ(sign × hidden · target), where a sign of 0 is padding. A batch's loss is the sum over its examples, so that each
moves the weights as far as it would alone. As in the original, CBOW gives each input the whole gradient.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from evenbench.runners.word_job import WordJob

CHUNK_TOKENS = 2**14
NOISE_TABLE = 2**23
#: A batch's updates are all computed from the same weights, and more than about this many to one row overshoot.
MOST_HITS = 64
LARGEST_BATCH = 2048


class Block(NamedTuple):
    """A whole number of batches, along the first axis of each array."""

    inputs: Any
    weights: Any
    targets: Any
    signs: Any
    lr: float


class Examples:
    def __init__(self, job: WordJob) -> None:
        self.job = job
        self._random = np.random.default_rng(job.seed)
        self.words, self.counts, self._tokens, self._line_ends = _encoded(job.corpus, job.min_count)
        shares = self.counts / self.counts.sum()
        #: The chance that each word survives subsampling.
        self._keep = np.ones_like(shares)
        if job.sample:
            self._keep = np.minimum(1, np.sqrt(job.sample / shares) + job.sample / shares)
        if job.negative:
            noise = self.counts ** (job.noise_exponent or 0.0)
            noise /= noise.sum()
            slots = np.diff(np.round(noise.cumsum() * max(NOISE_TABLE, 16 * len(noise))), prepend=0).astype(int)
            self._noise = np.repeat(np.arange(len(noise), dtype=np.int32), slots)
            kept = shares * self._keep
            busiest = (kept / kept.sum() + job.negative * noise).max()
        else:
            self._paths, self._codes = huffman_paths(self.counts)
            busiest = 1.0  # Every path starts at the root.
        self.batch_size = job.batch_size or min(LARGEST_BATCH, max(1, int(MOST_HITS / busiest)))

    def initial_vectors(self) -> Any:
        """Draw the input vectors. The output vectors start at zero."""
        shape = len(self.words), self.job.dimensions
        return (self._random.random(shape, np.float32) - 0.5) / self.job.dimensions

    def blocks(self) -> Iterator[Block]:
        job = self.job
        total = len(self._tokens)
        # Whole lines, in pieces small enough for the learning rate to fall smoothly.
        marks = np.arange(0, total, max(1, min(CHUNK_TOKENS, total // 100)))
        ends = np.unique([*self._line_ends[np.searchsorted(self._line_ends, marks, "right")], total])
        for epoch in range(job.epochs):
            for first, end in zip((0, *ends), ends, strict=False):
                done = (epoch * total + first) / (job.epochs * total)
                arrays = self._examples(first, end)
                if len(arrays[0]):
                    inputs, weights, targets, signs = map(self._in_batches, arrays)
                    yield Block(inputs, weights, targets, signs, job.lr + (job.min_lr - job.lr) * done)

    def _examples(self, first: int, end: int) -> tuple[Any, ...]:
        window = self.job.window
        random = self._random
        places = first + np.flatnonzero(random.random(end - first) < self._keep[self._tokens[first:end]])
        words = self._tokens[places]
        lines = np.searchsorted(self._line_ends, places, "right")
        offsets = np.array([*range(-window, 0), *range(1, window + 1)])
        around = np.arange(len(words))[:, None] + offsets
        inside = (around >= 0) & (around < len(words)) & (lines.take(around, mode="clip") == lines[:, None])
        inside &= abs(offsets) <= random.integers(1, window + 1, (len(words), 1))
        context = words.take(around, mode="clip")
        sizes = inside.sum(axis=1)
        if self.job.architecture == "skipgram":
            inputs = context[inside][:, None]
            return inputs, np.ones(inputs.shape, np.float32), *self._targets(np.repeat(words, sizes))
        has_context = sizes > 0
        return (
            context[has_context],
            (inside[has_context] / sizes[has_context, None]).astype(np.float32),
            *self._targets(words[has_context]),
        )

    def _targets(self, words: Any) -> tuple[Any, Any]:
        if not self.job.negative:
            return self._paths[words], self._codes[words].astype(np.float32)
        targets = self._noise.take(self._random.integers(len(self._noise), size=(len(words), 1 + self.job.negative)))
        signs = -(targets != words[:, None]).astype(np.float32)
        targets[:, 0] = words
        signs[:, 0] = 1
        return targets, signs

    def _in_batches(self, array: Any) -> Any:
        padded = np.pad(array, ((0, -len(array) % self.batch_size), (0, 0)))
        return padded.reshape(-1, self.batch_size, array.shape[1])


def huffman_paths(counts: Any) -> tuple[Any, Any]:
    """Return each word's inner nodes, and the sign of its turn at each."""
    size = len(counts)
    heap = sorted(zip(counts.tolist(), range(size), strict=True))
    parents = np.full(2 * size - 1, 2 * size - 2)
    turns = np.zeros(2 * size - 1, np.int8)
    for node in range(size, 2 * size - 1):
        left_count, left = heapq.heappop(heap)
        right_count, right = heapq.heappop(heap)
        parents[left] = node
        parents[right] = node
        turns[left] = 1
        turns[right] = -1
        heapq.heappush(heap, (left_count + right_count, node))
    nodes = np.arange(size)
    paths = []
    signs = []
    while turns[nodes].any():
        signs.append(turns[nodes])
        nodes = parents[nodes]
        paths.append((nodes - size).astype(np.int32))
    return np.stack(paths, axis=1), np.stack(signs, axis=1)


def _encoded(path: str, min_count: int) -> tuple[list[str], Any, Any, Any]:
    """Return the vocabulary by falling count, the counts, the tokens that are in it, and where their lines end."""
    numbers: dict[bytes, int] = defaultdict(count().__next__)
    parts = []
    with open(path, "rb") as file:
        while lines := file.readlines(2**20):
            tokens = b"".join(lines).replace(b"\n", b" \0 ").split()
            parts.append(np.fromiter(map(numbers.__getitem__, tokens), np.int32, len(tokens)))
    line_end = numbers[b"\0"]
    counts = np.zeros(len(numbers), np.int64)
    for part in parts:
        np.add.at(counts, part, 1)
    counts[line_end] = 0
    order = np.argsort(-counts, kind="stable")[: (counts >= min_count).sum()]
    rows = np.full(len(numbers), -1, np.int32)
    rows[order] = np.arange(len(order))
    ends = []
    total = 0
    for index, part in enumerate(parts):
        known = rows[part] >= 0
        ends.append(total + known.cumsum()[part == line_end])
        parts[index] = rows[part[known]]
        total += len(parts[index])
    spelled = list(numbers)
    return [spelled[number].decode() for number in order], counts[order], np.concatenate(parts), np.concatenate(ends)
