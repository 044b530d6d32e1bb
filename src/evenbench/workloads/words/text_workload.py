"""What word2vec and doc2vec share: the corpus, the job and its shorter versions."""

from __future__ import annotations

import os
from abc import ABC
from pathlib import Path
from typing import Any

from evenbench.embeddings.vectors import Vectors, read_vectors
from evenbench.errors import InputError, SettingError, suggest
from evenbench.records.plan import Contender
from evenbench.util.files import typed_path
from evenbench.util.progress import Progress
from evenbench.workloads import BatchWorkload, GradingError, Job, Unused
from evenbench.workloads.words.corpus import PUBLIC, Corpus, prepared, require_words
from evenbench.workloads.words.settings import TextSettings

#: The settings that an implementation is told, and that its work is compared with.
TRAINING = (
    *("architecture", "objective", "dimensions", "window", "negative", "noise_exponent", "sample", "min_count"),
    *("epochs", "lr", "min_lr"),
)
MOST_SHORTER_JOBS = 10
FEWEST_TOKENS = 100_000
#: Each corpus as it was when its hash was taken, whatever happens to the user's file during a run.
_in_use: dict[tuple[str, str, int | None], Corpus] = {}


class TextWorkload(BatchWorkload, ABC):
    quality_floor = 0.07
    comparison_keys = (*BatchWorkload.comparison_keys, "corpus", "tokenizer", "tokens", "min_count")

    def resolve(self, settings: TextSettings, folder: Path) -> dict[str, Any]:
        params = settings.model_dump()
        params["corpus"] = located(settings.corpus, PUBLIC, "corpus", folder)
        if settings.min_lr is None:
            params["min_lr"] = float(f"{settings.lr / 10_000:.6g}")
        if params["min_lr"] > settings.lr:
            raise SettingError(("min_lr",), f"is above lr, {settings.lr:g}, from which the rate falls. Lower it.")
        if params["corpus"] == "sotu" and "target" not in settings.model_fields_set:
            params["target"] = None
        return params

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        _in_use.pop(_key(params), None)
        corpus = corpus_of(params, progress)
        require_words(corpus, params["corpus"], params["min_count"])
        return {"corpus": corpus.sha256}

    def warnings(self, params: dict[str, Any]) -> list[str]:
        return [f"{Path(params['corpus']).name} {text}" for text in corpus_of(params).warnings]

    def unused(self, contender: Contender) -> dict[str, Unused]:
        if contender.params["objective"] != "hierarchical":
            return {}
        why = Unused("it is for negative sampling, and `objective` is hierarchical", "objective")
        return dict.fromkeys(("negative", "noise_exponent"), why)

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        corpus = corpus_of(params)
        counts = corpus.vocabulary(params["min_count"])
        spec = {key: params[key] for key in TRAINING}
        if params["objective"] == "hierarchical":
            spec |= {"negative": 0, "noise_exponent": None}
        spec |= {"lines": corpus.lines, "vocabulary": len(counts), "tokens": params["epochs"] * sum(counts.values())}
        return Job(spec, {"corpus": corpus.text})

    def shorter(self, params: dict[str, Any]) -> list[dict[str, Any]]:
        """Halve the epochs, and then the tokens."""
        jobs = []
        epochs = params["epochs"]
        while epochs > 1:
            epochs //= 2
            jobs.append(params | {"epochs": epochs})
        tokens = corpus_of(params).tokens // 2
        while tokens >= FEWEST_TOKENS:
            # The start of the prepared text, which is quicker to read than its source.
            start = {"corpus": str(corpus_of(params).text), "tokenizer": "spaces", "tokens": tokens}
            jobs.append(params | start | {"epochs": 1})
            tokens //= 2
        return jobs[:MOST_SHORTER_JOBS]


def corpus_of(params: dict[str, Any], progress: Progress | None = None) -> Corpus:
    if _key(params) not in _in_use:
        _in_use[_key(params)] = prepared(*_key(params), progress or Progress())
    return _in_use[_key(params)]


def _key(params: dict[str, Any]) -> tuple[str, str, int | None]:
    return params["corpus"], params["tokenizer"], params["tokens"]


def located(name: str, built_in: list[str], key: str, folder: Path) -> str:
    """Return a built-in name or an absolute path, for the setting `key`."""
    if name.lower() in built_in:
        return name.lower()
    path = folder / typed_path(name)
    if not os.path.exists(path):
        raise SettingError((key,), f"{path} does not exist. Give a path, or a built-in one. {suggest(name, built_in)}")
    return str(path.resolve())


def written_vectors(output: Path) -> Vectors:
    if not output.is_file():
        raise GradingError("it wrote no vectors. Write them to the path in $EVENBENCH_OUTPUT")
    try:
        return read_vectors(output)
    except InputError as error:
        raise GradingError(str(error).replace(str(output), "its output").removesuffix(".")) from None
