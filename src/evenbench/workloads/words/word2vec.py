"""Grades word vectors. Every contender and every shorter job gets the same questions."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from evenbench.datasets.wordeval import ANALOGIES, SIMILARITY
from evenbench.embeddings.scoring import EvaluationSet, locate, score_analogies, score_pairs
from evenbench.errors import InputError, SettingError
from evenbench.util.files import sha256_of
from evenbench.util.progress import Progress
from evenbench.workloads import Grading
from evenbench.workloads.words.corpus import RESERVED
from evenbench.workloads.words.text_workload import TextWorkload, corpus_of, located, written_vectors

#: Each set as it was when its hash was taken, whatever happens to the user's files during a run.
_evaluation_sets: dict[tuple[str, ...], EvaluationSet] = {}


class Word2vec(TextWorkload):
    comparison_keys = (*TextWorkload.comparison_keys, "analogies", "similarity", "restrict")

    def resolve(self, settings: Any, folder: Path) -> dict[str, Any]:
        analogies = located(settings.analogies, list(ANALOGIES), "analogies", folder)
        similarity = [located(name, list(SIMILARITY), "similarity", folder) for name in settings.similarity]
        if analogies not in ANALOGIES:
            _check_files("analogies", analogies, [])
        _check_files("similarity", None, [name for name in similarity if name not in SIMILARITY])
        return super().resolve(settings, folder) | {"analogies": analogies, "similarity": similarity}

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        hashes = super().prepare(params, progress)
        files = [locate(params["analogies"], ANALOGIES, progress)]
        files += [locate(name, SIMILARITY, progress) for name in params["similarity"]]
        _evaluation_sets.pop(_key(params), None)
        _evaluation_set(params)
        return hashes | {file.name: sha256_of(file) for file in files}

    def warnings(self, params: dict[str, Any]) -> list[str]:
        return super().warnings(params) + _evaluation_set(params).warnings

    def grade(self, output: Path, params: dict[str, Any], standard: dict[str, Any]) -> Grading:
        written = written_vectors(output)
        rows = {word: row for row, word in enumerate(written.words) if word != RESERVED}
        # In the harness's order, since the limit follows it and some implementations write their words unsorted.
        vocabulary = list(islice(corpus_of(standard).vocabulary(standard["min_count"]), standard["restrict"]))
        words = [word for word in vocabulary if word in rows]
        vectors = replace(written, words=words, units=written.units[[rows[word] for word in words]])

        evaluation = _evaluation_set(standard)
        assert evaluation.analogies
        scores = score_analogies(vectors, evaluation.analogies, {word.upper() for word in vocabulary})
        figures = {
            "semantic_accuracy": scores.semantic.accuracy,
            "syntactic_accuracy": scores.syntactic.accuracy,
            "analogy_coverage": scores.coverage,
        }
        for name, pairs in evaluation.similarity.items():
            similarity = score_pairs(vectors, pairs)
            figures |= {f"{name}_spearman": similarity.spearman, f"{name}_coverage": similarity.coverage}
        return Grading(
            quality=scores.accuracy or 0.0,
            chance=1 / max(1, len(vocabulary) - 3),
            figures={name: value for name, value in figures.items() if value is not None},
            work={"vocabulary": len(rows), "dimensions": written.units.shape[1]},
        )


def _check_files(key: str, analogies: str | None, similarity: list[str]) -> None:
    """Read the user's files of questions now, so that a fault shows before any training."""
    try:
        EvaluationSet.read(analogies, similarity, Progress())
    except InputError as error:
        raise SettingError((key,), str(error)) from None


def _evaluation_set(params: dict[str, Any]) -> EvaluationSet:
    if _key(params) not in _evaluation_sets:
        _evaluation_sets[_key(params)] = EvaluationSet.read(params["analogies"], params["similarity"], Progress())
    return _evaluation_sets[_key(params)]


def _key(params: dict[str, Any]) -> tuple[str, ...]:
    return params["analogies"], *params["similarity"]
