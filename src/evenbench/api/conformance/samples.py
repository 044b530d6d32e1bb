"""A small workload for each built-in family, on which a plug-in's runner is checked."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np


@dataclass(frozen=True)
class FamilySample:
    #: The contender whose work is the standard.
    reference: str
    settings: dict[str, Any] = field(default_factory=dict)
    #: Writes data into a folder, and returns the settings that name it.
    write_data: Callable[[Path], dict[str, Any]] = lambda _: {}


def _write_clusters(folder: Path) -> dict[str, Any]:
    """Write points around three centres, which a small net tells apart in a few steps."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(3, 20))
    arrays: dict[str, Any] = {}
    for part, count in (("train", 600), ("test", 200)):
        labels = random.integers(len(centres), size=count)
        arrays[f"x_{part}"] = (centres[labels] + random.normal(size=(count, 20))).astype(np.float32)
        arrays[f"y_{part}"] = labels
    path = folder / "clusters.npz"
    np.savez(path, **arrays)
    return {"data": str(path)}


def _write_analogies(folder: Path) -> dict[str, Any]:
    """Write a language whose analogies are learnt in seconds. Real text this short would score near chance.

    Each word has a stem and a role, and occurs beside markers of both.
    """
    random = np.random.default_rng(0)
    stems = list(ascii_lowercase[:16])
    roles = list(ascii_lowercase[:6])
    lines = []
    for _ in range(25_000):
        stem = random.choice(stems)
        role = random.choice(roles)
        words = [f"w{stem}{role}", "the"]
        for marker in (f"s{stem}", f"r{role}"):
            words += [marker + variant for variant in random.choice(["x", "y", "z"], 2)]
        lines.append(" ".join(random.permutation(words)))
    questions = [": roles"]
    for stem, other_stem in itertools.permutations(stems[:8], 2):
        for role, other_role in itertools.permutations(roles[:4], 2):
            questions.append(f"w{stem}{role} w{stem}{other_role} w{other_stem}{role} w{other_stem}{other_role}")
    corpus = folder / "roles.txt"
    analogies = folder / "analogies.txt"
    corpus.write_text("\n".join(lines), encoding="utf-8")
    analogies.write_text("\n".join(questions), encoding="utf-8")
    return {"corpus": str(corpus), "analogies": str(analogies)}


def _write_topics(folder: Path) -> dict[str, Any]:
    """Write passages of 100 tokens, each from eight words of its own, so that its two halves are alike."""
    random = np.random.default_rng(0)
    words = ["".join(letters) for letters in itertools.product(ascii_lowercase[:8], repeat=3)]
    passages = [" ".join(random.choice(random.choice(words, 8), 100)) for _ in range(200)]
    corpus = folder / "topics.txt"
    corpus.write_text(" ".join(passages), encoding="utf-8")
    return {"corpus": str(corpus), "document_tokens": 50}


_TOY_TEXT = {"dimensions": 32, "sample": 0, "min_count": 1, "target": None}
#: By the name of a built-in workload.
SAMPLES = {
    "net": FamilySample("jax", {"layers": [{"dense": 16}, "relu", {"dense": 3}], "epochs": 3}, _write_clusters),
    "bert-fit": FamilySample("torch"),
    "matmul": FamilySample("torch"),
    "word2vec": FamilySample("gensim", _TOY_TEXT | {"similarity": []}, _write_analogies),
    "doc2vec": FamilySample("gensim", _TOY_TEXT, _write_topics),
    "llm-pretrain": FamilySample("torch", {"steps": 10, "devices": 1}),
    "llm-serve": FamilySample(
        "transformers", {"requests": 8, "concurrency": 1, "input_tokens": 32, "output_tokens": 8}
    ),
    "spark-mlp": FamilySample("torch-spark", {"minibatches": 20}),
}
