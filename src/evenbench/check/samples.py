"""The samples of a check's tensors that a run keeps, so that contenders on other sites can be compared with it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from evenbench.check.snapshots import Snapshots, snapshot_file
from evenbench.records.plan import Checking
from evenbench.util.files import short_hash

#: Of each tensor. A model with many tensors keeps fewer of each.
MOST_VALUES = 2048
FEWEST_VALUES = 128
VALUES_IN_ALL = 100_000


def samples_folder(comparison: str, contender: str) -> Path:
    return Path("samples", short_hash(comparison, contender))


def samples_of(folder: Path, steps: list[int], checking: Checking) -> Iterator[tuple[str, bytes]]:
    """Yield a file's name and content for each step, with the same positions of each tensor in all."""
    if checking.by == "outputs":
        for step in steps:
            file = snapshot_file(folder, step)
            yield file.name, file.read_bytes()
        return
    snapshots = Snapshots(folder)
    count = max(FEWEST_VALUES, min(MOST_VALUES, VALUES_IN_ALL // max(1, len(snapshots.shapes))))
    count -= count % 2  # A matrix stays one, of two rows.
    for step in (0, *steps):
        tensors = {}
        for name, shape in snapshots.shapes.items():
            values = snapshots.at(step, name)
            if values.size > count:
                # This generator's numbers are the same in every version of NumPy.
                values = values.ravel()[np.random.RandomState(0).randint(values.size, size=count)]
                if sum(side > 1 for side in shape) > 1:
                    values = values.reshape(2, -1)
            tensors[name] = values
        yield snapshot_file(Path(), step).name, save(tensors, snapshots.dtypes)
