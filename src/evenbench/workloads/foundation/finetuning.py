"""Fine-tuning on labelled text. The harness tokenises it once, and keeps the held-out labels."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evenbench.datasets import CACHE_NAMESPACE
from evenbench.datasets.reviews import IMDB, REVIEWS
from evenbench.errors import InputError, SettingError
from evenbench.loadgen.tokenizer import Tokenizer
from evenbench.models import hub
from evenbench.records.plan import Checking, Contender
from evenbench.util import archives, cache
from evenbench.util.files import sha256_of, short_hash, slug, typed_path
from evenbench.util.progress import Progress
from evenbench.workloads import SteppedJob, Unused
from evenbench.workloads.foundation import models
from evenbench.workloads.foundation.labelled_text import labelled_rows
from evenbench.workloads.foundation.settings import FineTuneSettings
from evenbench.workloads.foundation.workload import UPDATES, Foundation, check_length, located
from evenbench.workloads.nets.grading import accuracy

GRADINGS = 20
#: Past this many epochs, their orders repeat.
MAX_ORDERS = 100
MAX_CLASSES = 10_000
MAX_TOKENS = 2**29
COLUMNS = ("input_ids", "attention_mask", "targets")
CACHE_KEY_SETTINGS = ("text_column", "label_column", "rows", "held_out", "sequence_length")
#: Raised whenever a file would give other rows, so that no cached copy of the old ones is used.
READING = 2


class FineTuning(Foundation):
    sizes = ()
    takes_any_batch = False

    def resolve(self, settings: FineTuneSettings, folder: Path) -> dict[str, Any]:
        params = settings.model_dump() | {"model": located(settings.model, folder), "data": IMDB.name}
        if settings.data.lower() != IMDB.name:
            path = folder / typed_path(settings.data)
            if not path.exists():
                raise SettingError(("data",), f"{path} does not exist. Give a CSV or JSON Lines file, or {IMDB.name}.")
            params["data"] = str(path.resolve())
        params["architecture"] = models.architecture_of(models.ANY, params | {"kind": "auto"})
        if params["architecture"] != "encoder":
            raise SettingError(("model",), f"{settings.model} is no text encoder. Give one, such as a BERT.")
        if models.config_of(params)["model_type"] == "bert":
            params["architecture"] = "bert"
        check_length(params)
        return params

    def unused(self, contender: Contender) -> dict[str, Unused]:
        return {"epochs": Unused("`steps` takes its place", "steps")} if contender.params["steps"] else {}

    def checking(self, params: dict[str, Any]) -> Checking:
        return Checking(tolerances={"fp32": UPDATES["fp32"]}, needs_own_trial=True)

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        facts = _tokenised(params, progress)[1]
        if params["batch_size"] > facts["train_rows"]:
            raise InputError(f"batch_size is over the data's {facts['train_rows']:,} training rows. Lower it.")
        return super().prepare(params, progress) | {"rows": facts["sha256"]}

    def warnings(self, params: dict[str, Any]) -> list[str]:
        return list(_tokenised(params, Progress())[1]["warnings"])

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        prepared, facts = _tokenised(params, Progress())
        per_epoch = facts["train_rows"] // params["batch_size"]
        steps = params["steps"] or params["epochs"] * per_epoch
        random = np.random.RandomState(seed)
        epochs = min(math.ceil(steps / per_epoch), MAX_ORDERS)
        order = [random.permutation(facts["train_rows"]) for _ in range(epochs)]
        optimizer = {"lr": params["lr"], "epsilon": 1e-8, "weight_decay": params["weight_decay"]}
        job = self._job(
            params,
            {"order": np.array(order, np.int32)},
            folder,
            {"columns": COLUMNS, "classes": facts["classes"], "steps": steps, "optimizer": optimizer},
            grade_every=params["grade_every"] or max(1, steps // GRADINGS),
            grade=partial(accuracy, prepared / "test_targets.npy"),
        )
        job.inputs.update({file.stem: file for file in prepared.glob("*.npy") if file.stem != "test_targets"})
        return job


def _tokenised(params: dict[str, Any], progress: Progress) -> tuple[Path, dict[str, Any]]:
    """Return the cached folder of the tokenised data, and its description."""
    source = IMDB.ensure(progress) / REVIEWS if params["data"] == IMDB.name else Path(params["data"])
    tokenizer = hub.tokenizer_file(params["model"], progress)
    with archives.reading(str(source)):
        hashes = [sha256_of(file) for file in (*archives.files_in(source), tokenizer)]
    key = short_hash(READING, hashes, *map(params.get, CACHE_KEY_SETTINGS))
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(source.name)}-{key}")
    return entry.path, entry.ensure(partial(_tokenise, source, tokenizer, params, progress), progress)


def _tokenise(source: Path, file: Path, params: dict[str, Any], progress: Progress, folder: Path) -> dict[str, Any]:
    progress.status(f"Reading {source.name}")
    read = list(labelled_rows(source, params["text_column"], params["label_column"]))
    distinct = list(dict(read).items())  # A text on both sides of the split would flatter the grade.
    rows = [distinct[index] for index in np.random.RandomState(0).permutation(len(distinct))[: params["rows"]]]
    labels = sorted({label for _, label in rows})
    held_out = round(params["held_out"] * len(rows))
    if not 2 <= len(labels) <= min(MAX_CLASSES, len(rows) // 2) or not 0 < held_out < len(rows):
        raise InputError(
            f"{source} has {len(rows):,} different texts with {len(labels):,} different labels. It needs from 2 to "
            f"{MAX_CLASSES:,} labels, each for several texts, and rows to hold out. Is `label_column` right?"
        )
    length = params["sequence_length"]
    if len(rows) * length > MAX_TOKENS:
        raise InputError(f"{source} comes to over the limit of {MAX_TOKENS:,} tokens. Set `rows`.")
    progress.status(f"Tokenising {len(rows):,} texts")
    tokenizer = Tokenizer(str(file))
    words = np.full((len(rows), length), models.first_of(models.config_of(params), "pad_token_id"), np.int32)
    mask = np.zeros_like(words)
    for index, (text, _) in enumerate(rows):
        ids = tokenizer.ids(text, length)
        words[index, : len(ids)] = ids
        mask[index, : len(ids)] = 1
    targets = np.searchsorted(labels, [label for _, label in rows]).astype(np.int32)
    for name, array in zip(COLUMNS, (words, mask, targets), strict=True):
        np.save(folder / f"test_{name}.npy", array[:held_out])
        np.save(folder / f"{name}.npy", array[held_out:])
    warnings = []
    if repeats := len(read) - len(distinct):
        warnings.append(f"{repeats:,} rows of {source.name} repeat a text, and were left out.")
    return {
        "source": str(source),
        "train_rows": len(rows) - held_out,
        "classes": len(labels),
        "sha256": short_hash([sha256_of(path) for path in sorted(folder.glob("*.npy"))]),
        "warnings": warnings,
    }
