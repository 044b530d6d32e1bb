"""Models and tokenizers: in a folder, or from Hugging Face through the user's own cache and token."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from evenbench import cache
from evenbench.errors import InputError, UnavailableError
from evenbench.files import sha256_of, short_hash, slug, write_atomically
from evenbench.progress import Progress

TOKENIZER = "tokenizer.json"
#: Never pickles, and never code.
MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.model", "merges.txt"]


@dataclass(frozen=True)
class Weights:
    path: Path
    #: The repository's commit, or a hash of the files.
    version: str


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?", name)) and not name.endswith((".gguf", ".json"))


def weights(name: str, progress: Progress) -> Weights:
    if is_id(name):
        path = _snapshot(name, MODEL_FILES, progress)
        if not any(path.glob("*.safetensors")):
            raise InputError(f"{name} has no safetensors weights. Give a model that has, or a GGUF file as `weights`.")
        return Weights(path, path.name)
    if not (path := Path(name)).exists():
        raise InputError(f"the model {name!r} is neither a Hugging Face id nor a folder with a config.json.")
    files = sorted({file for pattern in MODEL_FILES for file in path.glob(pattern)}) if path.is_dir() else [path]
    progress.status(f"Hashing {path.name}")
    return Weights(path, short_hash([(file.name, sha256_of(file)) for file in files]))


def tokenizer_file(name: str, progress: Progress) -> Path:
    path = _snapshot(name, [TOKENIZER], progress) if is_id(name) else Path(name)
    file = path / TOKENIZER if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{name} has no {TOKENIZER}. Give a model that has one, or the tokenizer `none`.")
    return file


def _snapshot(name: str, patterns: list[str], progress: Progress) -> Path:
    """The first fetch settles the commit, so that tokenizer and weights match, and later runs need no network."""
    repository, _, revision = name.partition("@")
    entry = cache.Entry("data", f"{slug(repository.rpartition('/')[2])}-{short_hash(name)}")
    facts = entry.ensure(
        lambda _: {"source": name, "commit": _download(repository, revision, ["config.json"], progress).name}, progress
    )
    note = entry.path / short_hash(patterns)
    files = note.read_text(encoding="utf-8").splitlines() if note.exists() else []
    if not files or not all(map(os.path.exists, files)):
        progress.line(f"Fetching {patterns[0] if len(patterns) == 1 else 'the weights'} of {name} (once)")
        folder = _download(repository, facts["commit"], patterns, progress)
        files = [str(folder), *(str(file) for pattern in patterns for file in folder.glob(pattern))]
        write_atomically(note, "\n".join(files))
    return Path(files[0])


def _download(repository: str, revision: str, patterns: list[str], progress: Progress) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from huggingface_hub import errors, snapshot_download

    progress.status(f"Fetching {repository}")
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        said = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Hugging Face does not give {repository} ({said}). Check its name; a gated model needs HF_TOKEN."
        ) from None
    except Exception as error:  # Its own errors share no base with those of its HTTP libraries.
        said = str(error).strip().partition("\n")[0][:300]
        raise UnavailableError(
            f"{repository} can't be fetched from Hugging Face ({said}). Check its name and the network"
        ) from None
