"""Reads a folder of images and labels in MNIST's IDX format."""

from __future__ import annotations

import gzip
import hashlib
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.errors import InputError

FILES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}
MAX_BYTES = 2**32


def candidates(folder: Path) -> list[Path]:
    patterns = ("*ubyte*", "*/*ubyte*", "*/*/*ubyte*", "*UBYTE*")
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]


def find_files(folder: Path) -> dict[str, Path]:
    """Find the four files, compressed or not, as browsers, unpackers and torchvision leave them."""
    found = candidates(folder)
    paths = {}
    for key, name in FILES.items():
        matches = [path for path in found if re.match(name.replace("-", "[-._]"), path.name.lower())]
        if not matches:
            raise InputError(f"{folder} has no {name}.gz. It needs {', '.join(FILES.values())}.")
        paths[key] = matches[0]
    return paths


def read_idx(path: Path) -> NDArray[np.uint8]:
    with path.open("rb") as file:
        is_compressed = file.read(2) == b"\x1f\x8b"
    opener = gzip.open if is_compressed else open
    try:
        with opener(path, "rb") as stream:
            magic, dimensions = struct.unpack(">3sB", stream.read(4))
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
            if magic != b"\0\0\x08" or math.prod(shape) > MAX_BYTES:
                raise ValueError("it is not an IDX file of bytes, up to 4 GiB")
            return np.frombuffer(stream.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged: {error}. Download it again.") from None


def read_folder(folder: Path) -> dict[str, NDArray[np.uint8]]:
    return {key: read_idx(path) for key, path in find_files(folder).items()}


def keep(arrays: dict[str, NDArray[np.uint8]], folder: Path, title: str, source: str, sha256: str) -> dict[str, Any]:
    """Save a public set's arrays, whose bytes in order must have this hash, and describe them."""
    digest = hashlib.sha256()
    for key in FILES:
        digest.update(arrays[key].data)
        np.save(folder / f"{key}.npy", arrays[key])
    if digest.hexdigest() != sha256:
        raise InputError(f"{source} does not hold {title}. To train on it all the same, use --set data=FOLDER.")
    return {"source": source, "sha256": sha256}
