"""Finds what the user's inputs are, and reads those that are text."""

from __future__ import annotations

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evenbench.errors import InputError
from evenbench.util import json_files, tables
from evenbench.util.files import sha256_of, short_hash
from evenbench.workloads.foundation.labelled_text import has_labels, labelled_rows, text_rows

TABLES = (".csv", ".tsv", ".jsonl", ".json")
MEDIA = {"images": (".jpg", ".jpeg", ".png", ".webp", ".bmp"), "recordings": (".wav", ".flac", ".ogg", ".mp3")}
#: More would neither calibrate nor grade.
MOST_ROWS = 528
FORMS = "Give an .npz or .npy file, a .txt, .csv, .tsv or .jsonl file of texts, or a folder of images or recordings."


@dataclass(frozen=True)
class Data:
    #: "arrays", "texts", or a key of `MEDIA`.
    kind: str
    version: str
    #: The texts or the files' paths, and their labels if they have any.
    items: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)


def read_data(params: dict[str, Any]) -> Data | None:
    if not params["data"]:
        return None
    path = Path(params["data"])
    if path.is_dir():
        return _media(path)
    if path.suffix.lower() in (".npz", ".npy"):
        return Data("arrays", sha256_of(path))
    texts, labels = _sampled(path, _texts(path, params["text_column"], params["label_column"]))
    return Data("texts", short_hash(texts, labels), texts, labels)


def _texts(path: Path, text_column: str | None, label_column: str | None) -> list[tuple[str, str]]:
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".txt"):
        lines = (line for _, data in json_files.contents(path) for line in tables.lines_of(data))
        return [(" ".join(line.split()), "") for line in lines if line.strip()]
    if not name.endswith(TABLES):
        raise InputError(f"{path} is no kind of input that is known. {FORMS}")
    if label_column or has_labels(path, text_column):
        return list(labelled_rows(path, text_column, label_column))
    return [(text, "") for text in text_rows(path, text_column)]


def _media(folder: Path) -> Data:
    """Take a file's label from its own folder, if all lie in such."""
    files = sorted(file for file in folder.rglob("[!.]*") if "__MACOSX" not in file.parts)
    for kind, suffixes in MEDIA.items():
        if found := [file for file in files if file.suffix.lower() in suffixes]:
            in_classes = all(file.parent.parent == folder for file in found)
            in_classes &= len({file.parent for file in found}) > 1
            rows = [(str(file), file.parent.name.casefold() if in_classes else "") for file in found]
            paths, labels = _sampled(folder, rows)
            return Data(kind, short_hash([sha256_of(Path(path)) for path in paths], labels), paths, labels)
    raise InputError(f"{folder} holds no images or recordings. {FORMS}")


def _sampled(path: Path, rows: list[tuple[str, str]]) -> tuple[list[str], list[str]]:
    """Take rows from all over the data, each once, so that none both calibrates and grades."""
    distinct = list(dict(rows).items())
    if len(distinct) < 2:
        raise InputError(f"{path} has fewer than 2 different inputs. Give more.")
    chosen = random.Random(0).sample(distinct, min(len(distinct), MOST_ROWS))
    return [item for item, _ in chosen], [label for _, label in chosen if label]
