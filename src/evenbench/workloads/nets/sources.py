"""Reads and checks a classifier's data, as the user has it."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.datasets import idx
from evenbench.errors import InputError

NAMES = ("x_train", "y_train", "x_test", "y_test")
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_CLASSES = 1_000_000
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Outline:
    input_shape: tuple[int, ...]
    classes: int
    train_size: int
    test_size: int


def read_source(path: Path, channels: str) -> Arrays:
    """Return inputs as rows or NHWC images, and labels as class numbers."""
    arrays: Arrays = dict(idx.read_folder(path)) if path.is_dir() else _read_npz(path)
    try:
        return tidy(arrays, channels)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def outline_of(arrays: Arrays) -> Outline:
    classes = 1 + int(max(arrays["y_train"].max(), arrays["y_test"].max()))
    return Outline(arrays["x_train"].shape[1:], classes, len(arrays["x_train"]), len(arrays["x_test"]))


def tidy(arrays: Mapping[str, NDArray[Any]], channels: str) -> Arrays:
    tidied = {}
    for name in NAMES:
        array = arrays[name]
        if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
            raise ValueError(f"{name} must hold numbers, but has type {array.dtype} and shape {array.shape}.")
        if not max(abs(float(array.min())), abs(float(array.max()))) <= float(np.finfo(np.float32).max):
            raise ValueError(f"{name} holds NaN, infinity or values too large for float32. Replace them.")
        tidied[name] = _inputs(name, array, channels) if name[0] == "x" else _labels(name, array)
    for part in ("train", "test"):
        samples, labels = len(tidied[f"x_{part}"]), len(tidied[f"y_{part}"])
        if samples != labels:
            raise ValueError(f"x_{part} has {samples:,} samples, but y_{part} has {labels:,} labels.")
    train, test = tidied["x_train"], tidied["x_test"]
    if train.shape[1:] != test.shape[1:]:
        raise ValueError(f"x_train's samples have the shape {train.shape[1:]}, x_test's {test.shape[1:]}.")
    if (train.dtype == np.uint8) != (test.dtype == np.uint8):
        raise ValueError("only one of x_train and x_test is uint8, which gets scaled. Save both alike.")
    return tidied


def _inputs(name: str, array: NDArray[Any], channels: str) -> NDArray[Any]:
    if array.ndim > 4:
        raise ValueError(f"{name} has the shape {array.shape}. Give rows of features, or images.")
    if array.ndim == 4:
        return array.transpose(0, 2, 3, 1) if channels == "first" else array
    return array if array.ndim == 2 else array[..., None]


def _labels(name: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and (array.sum(axis=1) == 1).all() and (array.max(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.ndim != 1 or array.min() < 0 or int(array.max()) >= MAX_CLASSES or (array % 1).any():
        raise ValueError(f"{name} must hold one class number from 0 up per sample, or one-hot rows.")
    return array.astype(np.int32)


def _read_npz(path: Path) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over the limit of 16 GiB. Use a part of the data.")
        with np.load(path, allow_pickle=False) as file:
            keys = {"_".join(sorted(key.lower().split("_"), key=len)): key for key in file.files}
            if missing := [name for name in NAMES if name not in keys]:
                raise InputError(
                    f"{path} has no {', '.join(missing)}; it holds {', '.join(file.files) or 'nothing'}. "
                    "Save it with numpy.savez(path, x_train=…, y_train=…, x_test=…, y_test=…)."
                )
            return {name: file[keys[name]] for name in NAMES}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz of numbers ({error}). Use numpy.savez.") from None
