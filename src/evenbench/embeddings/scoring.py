"""Scores vectors on analogies and on word similarity, always with the share of the questions that it covers."""

from __future__ import annotations

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenbench.datasets.wordeval import ANALOGIES, SIMILARITY, WORDEVAL
from evenbench.embeddings.analogies import are_right
from evenbench.embeddings.questions import Analogies, Pairs, read_analogies, read_pairs
from evenbench.embeddings.vectors import Vectors, read_vectors
from evenbench.errors import InputError
from evenbench.records.scores import AnalogyScores, Count, Scores, Similarity, VectorFacts
from evenbench.util.progress import Progress

DEFAULT_RESTRICT = 300_000
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class EvaluationSet:
    analogies: Analogies | None
    similarity: dict[str, Pairs]

    @classmethod
    def read(cls, analogies: PathLike | None, similarity: Sequence[PathLike], progress: Progress) -> EvaluationSet:
        files: dict[str, Path] = {}
        for given in similarity:
            path = locate(given, SIMILARITY, progress)
            name = path.name.partition(".")[0] or path.name
            if files.get(name, path) != path:  # Another file has that name.
                name = str(path)
            files[name] = path
        questions = read_analogies(locate(analogies, ANALOGIES, progress)) if analogies else None
        return cls(questions, {name: read_pairs(path) for name, path in files.items()})

    @property
    def warnings(self) -> list[str]:
        return [text for part in (self.analogies, *self.similarity.values()) if part for text in part.warnings]


def score(
    vectors: PathLike,
    analogies: PathLike | None = None,
    similarity: PathLike | Sequence[PathLike] = (),
    restrict: int = DEFAULT_RESTRICT,
    progress: Progress | None = None,
) -> Scores:
    """Score a file of word vectors on analogies and word similarity.

    With no questions named, it asks Google's analogies, WordSim-353 and SimLex-999.
    """
    if restrict < 1:
        raise InputError(f"--restrict is {restrict}. Give the number of words to search, such as {DEFAULT_RESTRICT}.")
    similarity = [similarity] if isinstance(similarity, str | os.PathLike) else similarity
    if not analogies and not similarity:
        analogies = next(iter(ANALOGIES))
        similarity = list(SIMILARITY)
    progress = progress or Progress()
    progress.status(f"Reading {vectors}")
    read = read_vectors(Path(vectors), restrict)
    evaluation = EvaluationSet.read(analogies, similarity, progress)
    progress.status("Scoring")
    return Scores(
        vectors=VectorFacts(format=read.format, words=read.total, used=len(read.words), dimensions=read.units.shape[1]),
        restrict=restrict,
        analogies=score_analogies(read, evaluation.analogies, read.spellings) if evaluation.analogies else None,
        similarity={name: score_pairs(read, pairs) for name, pairs in evaluation.similarity.items()},
        warnings=read.warnings + evaluation.warnings,
    )


def locate(given: PathLike, built_in: dict[str, str], progress: Progress) -> Path:
    name = os.fspath(given).lower()
    if name in built_in and not os.path.isfile(given):
        return WORDEVAL.ensure(progress) / built_in[name]
    return Path(given)


def score_analogies(vectors: Vectors, analogies: Analogies, vocabulary: Container[str]) -> AnalogyScores:
    """Ask the questions whose words are all in `vocabulary`. One with a word that the vectors lack is wrong."""
    sections = analogies.sections
    asked = {name: _within(vocabulary, questions) for name, questions in sections.items()}
    known = [
        (name, question) for name, questions in asked.items() for question in _within(vectors.spellings, questions)
    ]
    correct = dict.fromkeys(sections, 0)
    for (name, _), is_right in zip(known, are_right(vectors, [question for _, question in known]), strict=True):
        correct[name] += int(is_right)

    def count(names: list[str]) -> Count:
        right = sum(correct[name] for name in names)
        answered = sum(len(asked[name]) for name in names)
        total = sum(len(sections[name]) for name in names)
        accuracy = right / answered if answered else None
        coverage = answered / total if total else None
        return Count(accuracy=accuracy, correct=right, answered=answered, total=total, coverage=coverage)

    grammar = [name for name in sections if name.lower().startswith("gram")]
    return AnalogyScores(
        **count(list(sections)).model_dump(),
        semantic=count([name for name in sections if name not in grammar]),
        syntactic=count(grammar),
        sections={name: count([name]) for name in sections},
    )


def score_pairs(vectors: Vectors, pairs: Pairs) -> Similarity:
    rows = vectors.spellings
    units = vectors.units
    known = [(rows[a][0], rows[b][0], human) for a, b, human in pairs.pairs if a in rows and b in rows]
    ranks = _ranks([units[a] @ units[b] for a, b, _ in known]), _ranks([human for *_, human in known])
    spearman = float(np.asarray(np.corrcoef(ranks))[0, 1]) if known and all(map(np.ptp, ranks)) else None
    total = len(pairs.pairs)
    return Similarity(spearman=spearman, pairs=len(known), missing=total - len(known), coverage=len(known) / total)


def _within(vocabulary: Container[str], questions: list[list[str]]) -> list[list[str]]:
    return [question for question in questions if all(word in vocabulary for word in question)]


def _ranks(values: ArrayLike) -> NDArray[np.float64]:
    """Rank values, giving ties their mean rank.

    SciPy's function would take longer to import than a whole scoring does.
    """
    _, groups, counts = np.unique(np.asarray(values), return_inverse=True, return_counts=True)
    return np.asarray(np.cumsum(counts) - counts / 2)[groups]
