"""Reads and checks a net's data, as the user has it."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from evenbench.datasets import cifar, idx
from evenbench.errors import InputError

NAMES = ("x_train", "y_train", "x_test", "y_test")
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_CLASSES = 1_000_000
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class DataSpec:
    """Which data, and how a net wants it."""

    data: str
    channels: str = "last"
    labels: Literal["classes", "numbers", "unused"] = "classes"
    #: True if the inputs are token numbers.
    tokens: bool = False
    image_size: int | None = None
    samples: int | None = None
    synthetic: bool = False
    #: The fewest random samples to make, so that there is a whole batch of them.
    fewest_synthetic: int = 1024


@dataclass(frozen=True)
class DataShape:
    """What a net must know of its data before any is loaded."""

    input_shape: tuple[int, ...]
    #: For labels that are numbers, how many a sample has.
    classes: int
    train_size: int
    test_size: int
    vocabulary: int = 0


def array_files(path: Path) -> list[Path]:
    """Return the files that hold the data, or none if it is a folder of images."""
    if not path.is_dir():
        return [path]
    if files := cifar.find_files(path):
        return files
    return list(idx.find_files(path).values()) if idx.candidates(path) else []


def read_source(spec: DataSpec) -> Arrays:
    """Return inputs as rows, sequences or NHWC images."""
    path = Path(spec.data)
    if files := cifar.find_files(path):
        arrays: Arrays = dict(cifar.read_files(files))
    else:
        arrays = dict(idx.read_folder(path)) if path.is_dir() else _read_npz(path, spec.labels != "unused")
    try:
        return tidy(arrays, spec)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def shape_of(arrays: Arrays, spec: DataSpec) -> DataShape:
    def count(prefix: str) -> int:
        return 1 + int(max(arrays[f"{prefix}_train"].max(), arrays[f"{prefix}_test"].max()))

    classes = arrays["y_train"].shape[1] if spec.labels == "numbers" else count("y")
    return DataShape(
        input_shape=arrays["x_train"].shape[1:],
        classes=classes,
        train_size=len(arrays["x_train"]),
        test_size=len(arrays["x_test"]),
        vocabulary=count("x") if spec.tokens else 0,
    )


def tidy(arrays: Mapping[str, NDArray[Any]], spec: DataSpec) -> Arrays:
    """Check the four arrays, and return them in the layout that adapters load. Raises ValueError."""
    tidied = {}
    for name in NAMES:
        is_unused = name[0] == "y" and spec.labels == "unused"
        array = np.zeros(len(arrays[f"x{name[1:]}"]), np.int32) if is_unused else arrays[name]
        if array.dtype.kind not in ("b", "i", "u", "f") or not array.size or not array.ndim:
            raise ValueError(f"{name} must hold numbers, but has type {array.dtype} and shape {array.shape}.")
        if not max(abs(float(array.min())), abs(float(array.max()))) <= float(np.finfo(np.float32).max):
            raise ValueError(f"{name} holds NaN, infinity or values too large for float32. Replace them.")
        tidied[name] = _inputs(name, array, spec) if name[0] == "x" else _labels(name, array, spec)
    for part in ("train", "test"):
        samples = len(tidied[f"x_{part}"])
        labels = len(tidied[f"y_{part}"])
        if samples != labels:
            raise ValueError(f"x_{part} has {samples:,} samples, but y_{part} has {labels:,} labels.")
    for kind in ("x", "y"):
        train = tidied[f"{kind}_train"].shape[1:]
        test = tidied[f"{kind}_test"].shape[1:]
        if train != test:
            raise ValueError(f"{kind}_train's samples have the shape {train}, {kind}_test's {test}.")
    if (tidied["x_train"].dtype == np.uint8) != (tidied["x_test"].dtype == np.uint8):
        raise ValueError("only one of x_train and x_test is uint8, which gets scaled. Save both alike.")
    return tidied


def _inputs(name: str, array: NDArray[Any], spec: DataSpec) -> NDArray[Any]:
    if spec.tokens:
        if array.ndim != 2 or not _are_counts(array):
            raise ValueError(f"for an embedding, {name} must hold a row of token numbers from 0 up per sample.")
        return array.astype(np.int32)
    if array.ndim > 4:
        raise ValueError(f"{name} has the shape {array.shape}. Give rows of features, sequences or images.")
    if array.ndim == 4:
        return array.transpose(0, 2, 3, 1) if spec.channels == "first" else array
    return array if array.ndim == 2 else array[..., None]


def _labels(name: str, array: NDArray[Any], spec: DataSpec) -> NDArray[Any]:
    if spec.labels == "numbers":
        return array.reshape(len(array), -1).astype(np.float32)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and (array.sum(axis=1) == 1).all() and (array.max(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.ndim != 1 or not _are_counts(array):
        raise ValueError(f"{name} must hold one class number from 0 up per sample, or one-hot rows.")
    return array.astype(np.int32)


def _are_counts(array: NDArray[Any]) -> bool:
    return bool(array.min() >= 0 and int(array.max()) < MAX_CLASSES and not (array % 1).any())


def _read_npz(path: Path, with_labels: bool) -> Arrays:
    wanted = [name for name in NAMES if with_labels or name[0] == "x"]
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over the limit of 16 GiB. Use a part of the data.")
        with np.load(path, allow_pickle=False) as file:
            # Also takes `X_train` and `train_x`.
            keys = {"_".join(sorted(key.lower().split("_"), key=len)): key for key in file.files}
            if missing := [name for name in wanted if name not in keys]:
                raise InputError(
                    f"{path} has no {', '.join(missing)}; it holds {', '.join(file.files) or 'nothing'}. "
                    "Save it with numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)."
                )
            return {name: file[keys[name]] for name in wanted}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz of numbers ({error}). Use numpy.savez.") from None
