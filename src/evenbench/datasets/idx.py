"""Reads a folder of images and labels in MNIST's IDX format."""

from __future__ import annotations

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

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


def find_files(folder: Path) -> dict[str, Path]:
    """Find the four files, packed or not, as browsers, unpackers and torchvision leave them."""
    patterns = ("*ubyte*", "*/*ubyte*", "*/*/*ubyte*", "*UBYTE*")
    found = [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]
    paths = {}
    for key, name in FILES.items():
        matches = [path for path in found if re.match(name.replace("-", "[-._]"), path.name.lower())]
        if not matches:
            raise InputError(f"{folder} has no {name}.gz. It needs {', '.join(FILES.values())}.")
        paths[key] = matches[0]
    return paths


def read_idx(path: Path) -> NDArray[np.uint8]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    try:
        with (gzip.open if packed else open)(path, "rb") as stream:
            magic, dimensions = struct.unpack(">3sB", stream.read(4))
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
            if magic != b"\0\0\x08" or math.prod(shape) > MAX_BYTES:
                raise ValueError("it is not an IDX file of bytes, up to 4 GiB")
            return np.frombuffer(stream.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (ValueError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged: {error}. Download it again.") from None


def read_folder(folder: Path) -> dict[str, NDArray[np.uint8]]:
    return {key: read_idx(path) for key, path in find_files(folder).items()}
