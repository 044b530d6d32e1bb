"""Models and tokenizers: in a folder, or from Hugging Face or Kaggle through the user's own cache and login."""

from __future__ import annotations

import functools
import io
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, UnavailableError
from evenbench.models import kaggle
from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash, slug, write_atomically
from evenbench.util.progress import Countdown, Progress
from evenbench.util.text import decode

TOKENIZER = "tokenizer.json"
#: Never pickles, and never code.
MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "*.model", "merges.txt"]
PREPROCESSING = ["tokenizer*.json", "*processor_config.json", "*_tokens*.json", "vocab.*", "merges.txt", "*.model"]
CONFIG = "config.json"
MAX_CONFIG_BYTES = 2**24
#: Not the other copies of the weights that some repositories hold.
SHARDS = [f"{stem}{end}.safetensors" for stem in ("model", "diffusion_pytorch_model") for end in ("", "-0*")]
LOGIN = "run `hf auth login`, or set HF_TOKEN"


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
    path = Path(name)
    if not path.exists():
        raise InputError(f"the model {name!r} is neither a Hugging Face id nor a folder with a config.json.")
    files = sorted({file for pattern in MODEL_FILES for file in path.glob(pattern)}) if path.is_dir() else [path]
    progress.status(f"Hashing {path.name}")
    return Weights(path, short_hash([(file.name, sha256_of(file)) for file in files]))


def config(name: str, subfolder: str = "") -> dict[str, Any]:
    """Return a model's config.json.

    Fetching it shows whether a model is gated, at no cost.
    """
    file = _within(_folder(name, os.path.join(subfolder, CONFIG), Progress()), subfolder) / CONFIG
    if not file.is_file():
        raise InputError(f"{name} has no {CONFIG}. Give a Hugging Face id, or a folder that `save_pretrained` wrote.")
    if file.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{file} is not a config (over the limit of {MAX_CONFIG_BYTES >> 20} MiB). Get it again.")
    text = decode(file.read_bytes(), str(file))
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file} is not a config ({error}). Get it again.") from None


def checkpoint(name: str, subfolder: str, with_code: bool, progress: Progress) -> Weights:
    """Find or fetch a model's config and safetensors. A folder may hold a config alone, for seeded weights."""
    patterns = [CONFIG, "*.index.json", *SHARDS]
    if with_code:
        patterns.append("*.py")
    if is_id(name):
        root = _snapshot(name, [os.path.join(subfolder, pattern) for pattern in patterns], progress)
    else:
        root = kaggle.download(name) if name.startswith(kaggle.SCHEME) else Path(name)
    path = _within(root, subfolder)
    files = sorted({file for pattern in patterns for file in path.glob(pattern)})
    has_others = any(file.suffix in (".bin", ".pt", ".h5", ".safetensors") for file in path.iterdir())
    if not any(file.suffix == ".safetensors" for file in files) and (has_others or not os.path.isdir(name)):
        raise InputError(f"{name} has no model.safetensors, and pickles can run code. Save it with `save_pretrained`.")
    named = config(str(path)).get("transformers_weights") if (path / CONFIG).is_file() else None
    if named and not str(named).endswith((".safetensors", ".safetensors.index.json")):
        raise InputError(f"the config of {name} names the weights {named}, and pickles can run code. Remove that key.")
    if is_id(name):
        return Weights(path, root.name)
    progress.status(f"Hashing {path.name}")
    return Weights(path, short_hash([(file.name, _digest(file, file.stat().st_mtime_ns)) for file in files]))


def preprocessing(name: str, progress: Progress) -> str:
    """Find or fetch a model's tokenizer or its settings for images and sound, and return their hash."""
    folder = _snapshot(name, PREPROCESSING, progress) if is_id(name) else Path(name)
    return short_hash([sha256_of(file) for pattern in PREPROCESSING for file in sorted(folder.glob(pattern))])


def login_source() -> str | None:
    """Say where the hub's library would find a token, without reading it."""
    from huggingface_hub import constants

    if os.environ.get("HF_TOKEN"):
        return "HF_TOKEN"
    return constants.HF_TOKEN_PATH if os.path.exists(constants.HF_TOKEN_PATH) else None


@functools.cache
def _digest(file: Path, _changed: int) -> str:
    return sha256_of(file)


def _within(folder: Path, subfolder: str) -> Path:
    return folder / subfolder if (folder / subfolder).is_dir() else folder


def _folder(name: str, file: str, progress: Progress) -> Path:
    """Return the model's place on this machine, with at least that one file fetched."""
    if name.startswith(kaggle.SCHEME):
        return kaggle.download(name, file).parent
    return _snapshot(name, [file], progress) if is_id(name) else Path(name)


def tokenizer_file(name: str, progress: Progress) -> Path:
    path = _folder(name, TOKENIZER, progress)
    file = path / TOKENIZER if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{name} has no {TOKENIZER}. Give a model that has one, or the tokenizer `none`.")
    return file


def _snapshot(name: str, patterns: list[str], progress: Progress) -> Path:
    """Fetch a repository's matching files once, and return their folder.

    The first fetch settles the commit, so that tokenizer and weights match, and later runs need no network.
    """
    repository, _, revision = name.partition("@")
    entry = cache.Entry("data", f"{slug(repository.rpartition('/')[2])}-{short_hash(name)}")
    facts = entry.ensure(
        lambda _: {"source": name, "commit": _download(repository, revision, ["config.json"], progress).name}, progress
    )
    listing = entry.path / short_hash(patterns)
    files = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    if not files or not all(map(os.path.exists, files)):
        progress.line(f"Fetching {patterns[0] if len(patterns) == 1 else 'the weights'} of {name} (once)")
        folder = _download(repository, facts["commit"], patterns, progress)
        files = [str(folder), *(str(file) for pattern in patterns for file in folder.glob(pattern))]
        write_atomically(listing, "\n".join(files))
    return Path(files[0])


def _bar_for(doing: str, progress: Progress) -> Any:
    """Return a class of progress bar for the hub's client, which shows its bytes as a status."""
    from tqdm import tqdm

    countdown = Countdown()

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)  # The hub's own, which tqdm refuses.
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            if self.unit == "B" and self.total:
                progress.status(f"{doing}: {countdown.of_bytes(self.n, self.total)}")

    return Bar


def _download(repository: str, revision: str, patterns: list[str], progress: Progress) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    from huggingface_hub import errors, snapshot_download

    progress.status(f"Fetching {repository}")
    bar = _bar_for(f"Fetching {repository}", progress)
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns, tqdm_class=bar))
    except errors.GatedRepoError:
        page = f"https://huggingface.co/{repository}"
        raise InputError(f"{repository} is gated. Accept its licence at {page}, then {LOGIN}.") from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Hugging Face does not give {repository} ({cause}). Check its name. For a private one, {LOGIN}."
        ) from None
    except Exception as error:  # Its own errors share no base with those of its HTTP libraries.
        cause = str(error).strip().partition("\n")[0][:300]
        raise UnavailableError(
            f"{repository} can't be fetched from Hugging Face ({cause}). Check its name and the network"
        ) from None
