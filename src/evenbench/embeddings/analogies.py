"""Answers analogy questions with the counts that gensim gives, without searching every word for each.

The answer is the word nearest by cosine to b − a + c, the three apart. A question is wrong as soon as any word is
nearer than the expected one, so it leaves the search there. Only near ties take the whole search.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenbench.embeddings.vectors import Matrix, Vectors

#: gensim looks among this many nearest words for one that is no spelling of a, b or c.
CANDIDATES = 5
#: More than rounding can move a cosine.
ROUNDING = 1e-5
BLOCK_SCORES = 2**21
QUESTIONS_AT_ONCE = 20_000


def are_right(vectors: Vectors, questions: Sequence[list[str]]) -> NDArray[np.bool_]:
    """Say for each question whether the vectors answer it rightly. Every word in them must have a vector."""
    starts = range(0, len(questions), QUESTIONS_AT_ONCE)
    batches = [_are_right(vectors, questions[start : start + QUESTIONS_AT_ONCE]) for start in starts]
    return np.concatenate([np.zeros(0, bool), *batches])


def _are_right(vectors: Vectors, questions: Sequence[list[str]]) -> NDArray[np.bool_]:
    units = vectors.units
    spellings = vectors.spellings
    rows = np.array([[spellings[word][0] for word in question] for question in questions])
    queries = units[rows[:, 1]] + units[rows[:, 2]] - units[rows[:, 0]]
    queries /= np.maximum(np.linalg.norm(queries, axis=1, keepdims=True), 1e-30)
    is_zero = np.asarray(~units.any(axis=1))

    # Every spelling of a question's four words, none of which is a rival to its answer.
    excluded = [
        (row, n, place) for n, words in enumerate(questions) for place in range(4) for row in spellings[words[place]]
    ]
    excluded_rows, owners, places = np.array(sorted(excluded)).T
    answers = (places == 3) & ~is_zero[excluded_rows]
    expected = np.full(len(questions), -np.inf, np.float32)
    np.maximum.at(
        expected, owners[answers], np.einsum("ij,ij->i", queries[owners[answers]], units[excluded_rows[answers]])
    )
    is_valid = ~is_zero[rows[:, :3]].any(axis=1) & np.isfinite(expected)
    needs_full_search = np.bincount(owners[places < 3]) >= 3 + CANDIDATES
    needs_full_search |= (rows[:, :3] == rows[:, 3:]).any(axis=1)

    rival = np.full(len(questions), -np.inf, np.float32)
    undecided = np.flatnonzero(is_valid & ~needs_full_search)
    first = 0
    while first < len(units) and len(undecided):
        end = first + max(512, BLOCK_SCORES // len(undecided))
        scores = queries[undecided] @ units[first:end].T
        scores[:, is_zero[first:end]] = -np.inf
        here = slice(*np.searchsorted(excluded_rows, (first, end)))
        position = np.minimum(np.searchsorted(undecided, owners[here]), len(undecided) - 1)
        found = undecided[position] == owners[here]
        scores[position[found], excluded_rows[here][found] - first] = -np.inf
        rival[undecided] = np.maximum(rival[undecided], scores.max(axis=1))
        undecided = undecided[rival[undecided] <= expected[undecided] + ROUNDING]
        first = end

    right = np.zeros(len(questions), bool)
    right[undecided] = True
    for n in np.flatnonzero((is_valid & needs_full_search) | (right & (rival >= expected - ROUNDING))).tolist():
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
