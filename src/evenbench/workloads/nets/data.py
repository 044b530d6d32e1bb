"""A net's data in the one form that every adapter loads: float32 inputs and int32 labels, as `.npy`."""

from __future__ import annotations

from functools import cache as remember
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench import cache
from evenbench.datasets import SHELF, datasets, idx
from evenbench.files import sha256_of, short_hash, slug
from evenbench.progress import Progress
from evenbench.workloads.nets.sources import NAMES, Outline, outline_of, read_source, tidy

#: Known beforehand, so that a study is checked before anything is fetched.
PUBLIC = {"mnist": Outline((28, 28, 1), 10, 60_000, 10_000)}
CHUNK_VALUES = 1 << 20


def outline(data: str, channels: str) -> Outline:
    return PUBLIC[data] if data in PUBLIC else _inspect(data, channels, _stamps(data))[0]


def prepared(data: str, channels: str, progress: Progress) -> tuple[dict[str, Path], dict[str, str]]:
    """Return the files by name, and their hashes."""
    if data in PUBLIC:
        entry = cache.Entry(SHELF, f"{data}-float32")
    else:
        key = _inspect(data, channels, _stamps(data))[1]
        entry = cache.Entry(SHELF, f"{slug(Path(data).stem)}-{key}-float32")

    def convert(folder: Path) -> dict[str, Any]:
        if data in PUBLIC:
            raw = datasets()[data].ensure(progress)
            arrays = tidy({name: np.load(raw / f"{name}.npy", mmap_mode="r") for name in NAMES}, "last")
        else:
            arrays = read_source(Path(data), channels)
        for name, array in arrays.items():
            (_save_inputs if name[0] == "x" else np.save)(folder / f"{name}.npy", array)
        return {"source": data, "hashes": {name: sha256_of(folder / f"{name}.npy") for name in NAMES}}

    hashes = entry.ensure(convert, progress)["hashes"]
    return {name: entry.path / f"{name}.npy" for name in NAMES}, hashes


def _stamps(data: str) -> tuple[tuple[Path, int], ...]:
    files = idx.find_files(Path(data)).values() if Path(data).is_dir() else [Path(data)]
    return tuple((file, file.stat().st_mtime_ns) for file in files)


@remember
def _inspect(data: str, channels: str, stamps: tuple[tuple[Path, int], ...]) -> tuple[Outline, str]:
    found = outline_of(read_source(Path(data), channels))
    return found, short_hash([sha256_of(file) for file, _ in stamps], channels)


def _save_inputs(path: Path, array: NDArray[Any]) -> None:
    """Convert in pieces, so that the harness never holds a float copy. Bytes are pixels, scaled to 0–1."""
    divisor = np.float32(255 if array.dtype == np.uint8 else 1)
    rows = max(1, CHUNK_VALUES // array[0].size)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": array.shape})
        for first in range(0, len(array), rows):
            file.write((array[first : first + rows].astype("<f4") / divisor).tobytes())
