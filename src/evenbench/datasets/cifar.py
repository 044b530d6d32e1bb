"""CIFAR-10, in its binary or its Python layout, as an archive or extracted."""

from __future__ import annotations

import io
import os
import pickle
import re
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.datasets import Dataset
from evenbench.datasets.download import DownloadError, download
from evenbench.datasets.pickled import ArraysOnly
from evenbench.errors import EvenbenchError, InputError
from evenbench.util.progress import Progress

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
SHA256, SIZE = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd", 170_052_171
BATCH = re.compile(r"(data_batch_\d|test_batch)(\.bin)?", re.I)
ARCHIVE = re.compile(r"cifar.*\.(tar|tar\.gz|tgz)", re.I)
PIXELS = 3 * 32 * 32
MAX_BATCH_BYTES = 2**27
Arrays = dict[str, NDArray[np.uint8]]


def find_files(path: Path) -> list[Path]:
    """Return its batches, or else its archive, or nothing if it is other data."""
    if not path.is_dir():
        return [path] if ARCHIVE.fullmatch(path.name) else []
    files = sorted([*path.glob("*"), *path.glob("*/*_batch*")])
    batches = {file.stem.lower(): file for file in files if BATCH.fullmatch(file.name)}
    return list(batches.values()) or [file for file in files if ARCHIVE.fullmatch(file.name)][:1]


def read_files(files: list[Path]) -> Arrays:
    try:
        batches = {name.lower(): _decode(name, content) for name, content in _contents(files)}
    except (
        OSError,
        ValueError,
        EOFError,
        LookupError,
        TypeError,
        tarfile.TarError,
        zlib.error,
        pickle.PickleError,
    ) as error:
        raise InputError(f"{files[0].parent} holds damaged CIFAR-10 files ({error}). Download them again.") from None
    arrays: Arrays = {}
    for part, prefix in (("train", "data_batch"), ("test", "test_batch")):
        chosen = [batches[name] for name in sorted(batches) if name.startswith(prefix)]
        if not chosen:
            raise InputError(f"{files[0].parent} has no {prefix} file of CIFAR-10. Unpack its whole archive there.")
        pixels = np.concatenate([images for images, _ in chosen])
        arrays[f"y_{part}"] = np.concatenate([labels for _, labels in chosen])
        arrays[f"x_{part}"] = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return arrays


def _contents(files: list[Path]) -> Iterator[tuple[str, bytes]]:
    for file in files:
        if not ARCHIVE.fullmatch(file.name):
            with file.open("rb") as stream:
                yield file.name, stream.read(MAX_BATCH_BYTES)
            continue
        with tarfile.open(file) as archive:
            for member in archive:
                name = PurePath(member.name).name
                inner = archive.extractfile(member) if BATCH.fullmatch(name) else None
                if inner:
                    yield name, inner.read(MAX_BATCH_BYTES)


def _decode(name: str, content: bytes) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return rows of red, green and blue planes, and their labels."""
    if not name.lower().endswith(".bin"):
        batch = ArraysOnly(io.BytesIO(content), encoding="latin1").load()
        return np.asarray(batch["data"], np.uint8).reshape(-1, PIXELS), np.asarray(batch["labels"], np.uint8)
    if not content or len(content) % (1 + PIXELS):
        raise ValueError(f"{name} ends inside an image")
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + PIXELS)
    return records[:, 1:], records[:, 0]


def fetch(folder: Path, local: Path | None, progress: Progress) -> dict[str, Any]:
    url = os.environ.get("EVENBENCH_CIFAR10_URL", URL)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        files = find_files(local) if local else [Path(scratch, "cifar-10-binary.tar.gz")]
        if not files:
            raise InputError(f"{local} holds neither CIFAR-10's archive nor its batches. Give their folder.")
        try:
            if not local:
                download(url, SHA256, SIZE, files[0], progress)
        except DownloadError as error:
            raise EvenbenchError(
                f"cannot fetch CIFAR-10 ({error}). With its files, run: evenbench data fetch cifar10 --from FOLDER. "
                "For speed alone, with no quality: --set synthetic=true"
            ) from None
        arrays = read_files(files)
    if [np.bincount(arrays[name]).tolist() for name in ("y_train", "y_test")] != [[5000] * 10, [1000] * 10]:
        raise InputError(f"{local} does not hold all of CIFAR-10. To train on it all the same, use --set data=FOLDER.")
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return {"source": str(local or url)}


DATASETS = [
    Dataset("cifar10", "60,000 colour images of 32×32 pixels", "Alex Krizhevsky, Vinod Nair and Geoffrey Hinton", fetch)
]
