"""Cuts the corpus into passages, trains their halves as separate documents, and grades whether they find each other."""

from __future__ import annotations

import math
import os
from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.datasets import CACHE_NAMESPACE
from evenbench.errors import InputError
from evenbench.util import cache
from evenbench.util.files import short_hash
from evenbench.util.progress import Progress
from evenbench.workloads import Grading, GradingError, Job
from evenbench.workloads.words.text_workload import TextWorkload, corpus_of, written_vectors

MOST_QUESTIONS = 5000
BLOCK_SCORES = 2**22


class Doc2vec(TextWorkload):
    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        hashes = super().prepare(params, progress)
        if corpus_of(params).tokens < 4 * params["document_tokens"]:
            raise InputError(f"{params['corpus']} is shorter than two passages. Lower `document_tokens`.")
        _documents(params, progress)
        return hashes

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        job = super().job(params, seed, folder)
        text, halves = _documents(params, Progress())
        return replace(job, spec=job.spec | {"lines": halves.size}, inputs={"corpus": text})

    def shorter(self, params: dict[str, Any]) -> list[dict[str, Any]]:
        """Shorten only the epochs, since with fewer tokens there would be fewer documents to tell apart."""
        return [job for job in super().shorter(params) if job["tokens"] == params["tokens"]]

    def grade(self, output: Path, params: dict[str, Any], standard: dict[str, Any]) -> Grading:
        vectors = written_vectors(output)
        _, halves = _documents(params, Progress())
        rows = {name: row for row, name in enumerate(vectors.words)}
        if missing := [line for line in halves.flat if str(line) not in rows]:
            raise GradingError(f"it has no vector for document {min(missing)}. Name each by its line's number, from 0")
        first = vectors.units[[rows[str(line)] for line in halves[:, 0]]]
        second = vectors.units[[rows[str(line)] for line in halves[:, 1]]]
        asked = np.arange(0, len(halves), math.ceil(len(halves) / MOST_QUESTIONS))
        blocks = np.array_split(asked, 1 + len(asked) * len(second) // BLOCK_SCORES)
        right = sum(int(((first[block] @ second.T).argmax(axis=1) == block).sum()) for block in blocks)
        return Grading(right / len(asked), 1 / len(halves), work={"dimensions": vectors.units.shape[1]})


def _documents(params: dict[str, Any], progress: Progress) -> tuple[Path, NDArray[np.int64]]:
    """Return the documents, shuffled so that no half is trained beside its other, and each passage's two lines."""
    corpus = corpus_of(params, progress)

    def build(folder: Path) -> dict[str, Any]:
        offsets = array("q")
        in_order = folder / "in-order.txt"
        with in_order.open("wb") as file:
            for half in _halves(corpus.text, corpus.tokens, params["document_tokens"]):
                offsets.append(file.tell())
                file.write(b" ".join(half) + b"\n")
        order = np.random.RandomState(0).permutation(len(offsets))  # This generator's stream never changes.
        with in_order.open("rb") as source, (folder / "documents.txt").open("wb") as file:
            for index in order:
                source.seek(offsets[index])
                file.write(source.readline())
        os.unlink(in_order)
        np.save(folder / "halves.npy", np.argsort(order).reshape(-1, 2))
        return {"source": params["corpus"]}

    entry = cache.Entry(CACHE_NAMESPACE, f"documents-{short_hash(corpus.sha256, params['document_tokens'])}")
    entry.ensure(build, progress)
    return entry.path / "documents.txt", np.load(entry.path / "halves.npy")


def _halves(text: Path, tokens: int, length: int) -> Iterator[list[bytes]]:
    """Yield an even number of pieces of the text, within a token of each other's length and at most `length`."""
    count = 2 * math.ceil(tokens / (2 * length))
    with text.open("rb") as file:
        stream = (token for line in file for token in line.split())
        for number in range(count):
            extra = 1 if number < tokens % count else 0
            yield list(islice(stream, tokens // count + extra))
