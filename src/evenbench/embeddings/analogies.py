"""Answers analogy questions with the counts that gensim gives, without searching every word for each.

The answer is the word nearest by cosine to b − a + c, the three apart. A question is wrong as soon as any word is
nearer than the expected one, so it leaves the search there. Only near ties take the whole search.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenbench.embeddings.vectors import Matrix, Vectors

#: gensim looks among so many nearest words for one that is no spelling of a, b or c.
CANDIDATES = 5
#: More than rounding can move a cosine.
ROUNDING = 1e-5
BLOCK_SCORES = 2**21
QUESTIONS_AT_ONCE = 20_000


def are_right(vectors: Vectors, questions: Sequence[list[str]]) -> NDArray[np.bool_]:
    """Every word of the questions must have a vector."""
    starts = range(0, len(questions), QUESTIONS_AT_ONCE)
    return np.concatenate(
        [np.zeros(0, bool), *(_are_right(vectors, questions[n : n + QUESTIONS_AT_ONCE]) for n in starts)]
    )


def _are_right(vectors: Vectors, questions: Sequence[list[str]]) -> NDArray[np.bool_]:
    units, spellings = vectors.units, vectors.spellings
    rows = np.array([[spellings[word][0] for word in question] for question in questions])
    queries = units[rows[:, 1]] + units[rows[:, 2]] - units[rows[:, 0]]
    queries /= np.maximum(np.linalg.norm(queries, axis=1, keepdims=True), 1e-30)
    is_zero = np.asarray(~units.any(axis=1))

    # Every spelling of a question's four words, none of which is a rival to its answer.
    own = [
        (row, n, place) for n, words in enumerate(questions) for place in range(4) for row in spellings[words[place]]
    ]
    own_rows, owners, places = np.array(sorted(own)).T
    answers = (places == 3) & ~is_zero[own_rows]
    expected = np.full(len(questions), -np.inf, np.float32)
    np.maximum.at(expected, owners[answers], np.einsum("ij,ij->i", queries[owners[answers]], units[own_rows[answers]]))
    is_valid = ~is_zero[rows[:, :3]].any(axis=1) & np.isfinite(expected)
    is_odd = np.bincount(owners[places < 3]) >= 3 + CANDIDATES
    is_odd |= (rows[:, :3] == rows[:, 3:]).any(axis=1)

    rival = np.full(len(questions), -np.inf, np.float32)
    alive, first = np.flatnonzero(is_valid & ~is_odd), 0
    while first < len(units) and len(alive):
        end = first + max(512, BLOCK_SCORES // len(alive))
        scores = queries[alive] @ units[first:end].T
        scores[:, is_zero[first:end]] = -np.inf
        here = slice(*np.searchsorted(own_rows, (first, end)))
        position = np.minimum(np.searchsorted(alive, owners[here]), len(alive) - 1)
        found = alive[position] == owners[here]
        scores[position[found], own_rows[here][found] - first] = -np.inf
        rival[alive] = np.maximum(rival[alive], scores.max(axis=1))
        alive, first = alive[rival[alive] <= expected[alive] + ROUNDING], end

    right = np.zeros(len(questions), bool)
    right[alive] = True
    for n in np.flatnonzero((is_valid & is_odd) | (right & (rival >= expected - ROUNDING))).tolist():
        right[n] = _nearest(vectors, is_zero, queries[n], questions[n][:3]) == questions[n][3]
    return right


def _nearest(vectors: Vectors, is_zero: NDArray[np.bool_], query: Matrix, given: list[str]) -> str | None:
    distances = np.where(is_zero, np.inf, -(vectors.units @ query))
    inputs = {vectors.spellings[word][0] for word in given}
    count = CANDIDATES + len(inputs)
    nearest = np.argpartition(distances, count)[:count] if count < len(distances) else np.arange(len(distances))
    ranked = [row for row in nearest[np.argsort(distances[nearest])] if row not in inputs]
    words = [vectors.words[row].upper() for row in ranked[:CANDIDATES]]
    return next((word for word in words if word not in given), words[-1] if words else None)
