"""What one trial showed of its work: a sample of its weights at steps spread over the run, and its journal."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from evenbench.check.tensor_files import Array, TensorFile, is_buffer, step_file
from evenbench.records import Record
from evenbench.records.journal import JournalRow
from evenbench.records.plan import Precision
from evenbench.records.trials import Loop
from evenbench.util.files import short_hash, write_atomically

#: Of each tensor, in what is kept for other sites. A model with many tensors keeps fewer of each.
MOST_KEPT = 2048
FEWEST_KEPT = 128
KEPT_IN_ALL = 100_000
#: From the finest to the coarsest.
PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "int8")


def next_sampled_step(step: int) -> int:
    """Return 1 to 8, and then four steps to each doubling: 10, 12, 14, 16, 20, 24 and so on."""
    stride = 1 << max(0, step.bit_length() - 3)
    return (step // stride + 1) * stride


class TrackNotes(Record):
    """All of a track but its values."""

    shapes: dict[str, tuple[int, ...]] = {}
    dtypes: dict[str, str] = {}
    #: How many values of each tensor the sample holds, in its order.
    counts: dict[str, int] = {}
    #: As `Sampling` has them.
    matches: list[tuple[list[str], list[str]]] = []
    unordered: list[str] = []
    doubtful: dict[str, list[int]] = {}
    can_set: bool = False
    #: The step by which its tensors were no longer those of its start, so that the sample ends.
    changed_by: int | None = None
    gradient_norms: dict[int, float] = {}
    #: The steps after which its outputs were saved.
    output_steps: list[int] = []
    journal: list[JournalRow] = []


@dataclass
class Track:
    notes: TrackNotes = field(default_factory=TrackNotes)
    #: The sampled initial weights, tensor after tensor.
    start: Array = field(default_factory=lambda: np.zeros(0))
    #: By step, the sum of the updates so far. What the harness did to the weights is not in it.
    moved: dict[int, Array] = field(default_factory=dict)

    @cached_property
    def spans(self) -> dict[str, slice]:
        ends = np.cumsum(list(self.notes.counts.values())).tolist()
        return {
            name: slice(end - count, end) for (name, count), end in zip(self.notes.counts.items(), ends, strict=True)
        }

    @cached_property
    def trained(self) -> Array:
        """Mark the values that are not running statistics."""
        return np.repeat([not is_buffer(name) for name in self.notes.counts], list(self.notes.counts.values()))

    @property
    def last_step(self) -> int:
        return max(self.moved, default=0)

    def size(self, name: str) -> int:
        return math.prod(self.notes.shapes[name])

    def starts_like(self, other: Track) -> bool:
        """True if both hold the same elements of the same initial weights."""
        return self.notes.counts == other.notes.counts and np.allclose(self.start, other.start, rtol=2.0**-7, atol=0)

    def has_moved(self, name: str) -> bool:
        return bool(self.moved[self.last_step][self.spans[name]].any())

    def moving_steps(self) -> list[int]:
        """Return the sampled steps by which the trained weights had changed since the one before."""
        pairs = pairwise(sorted(self.moved))
        return [after for before, after in pairs if (self.moved[before] != self.moved[after])[self.trained].any()]

    def save(self, folder: Path) -> None:
        arrays = {"start": self.start, **{str(step): values for step, values in self.moved.items()}}
        write_atomically(folder / "track.safetensors", save(arrays))
        write_atomically(folder / "track.json", self.notes.model_dump_json(exclude_defaults=True))

    @classmethod
    def load(cls, folder: Path) -> Track:
        arrays = load_file(folder / "track.safetensors")
        start = arrays.pop("start")
        moved = {step: arrays[str(step)] for step in sorted(map(int, arrays))}
        return cls(TrackNotes.model_validate_json((folder / "track.json").read_bytes()), start, moved)

    @classmethod
    def of_kept_samples(cls, folder: Path, steps: list[int]) -> Track:
        """Read what `keep_samples` wrote."""
        first = TensorFile(step_file(folder, 0))
        files = {step: TensorFile(step_file(folder, step)) for step in (0, *steps)}
        values = {step: np.concatenate([file[name].ravel() for name in first.shapes]) for step, file in files.items()}
        counts = {name: math.prod(shape) for name, shape in first.shapes.items()}
        notes = TrackNotes(shapes=first.shapes, dtypes=first.dtypes, counts=counts)
        return cls(notes, values[0], {step: weights - values[0] for step, weights in values.items()})

    def keep_samples(self, folder: Path, steps: list[int]) -> None:
        """Write a smaller sample of the weights after these steps, which a run keeps for other sites."""
        most = max(FEWEST_KEPT, min(MOST_KEPT, KEPT_IN_ALL // max(1, len(self.spans)))) // 2 * 2
        for step in (0, *steps):
            weights = self.start + self.moved[step]
            tensors = {}
            for name, span in self.spans.items():
                values = weights[span]
                values = values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]
                is_matrix = sum(side > 1 for side in self.notes.shapes[name]) > 1 and len(values) % 2 == 0
                values = values if "float64" in self.notes.dtypes.get(name, "") else values.astype(np.float32)
                tensors[name] = values.reshape(2, -1) if is_matrix else values
            write_atomically(step_file(folder, step), save(tensors, self.notes.dtypes))


def samples_folder(comparison: str, contender: str) -> Path:
    """Return where a run keeps a contender's samples for other sites."""
    return Path("samples", short_hash(comparison, contender))


@dataclass(frozen=True)
class Evidence:
    """What one trial of a contender left for the check."""

    name: str
    loop: Loop | None
    folder: Path
    params: dict[str, Any]
    declared_precision: Precision = "fp32"
    track: Track = field(default_factory=Track)
    facts: dict[str, Any] = field(default_factory=dict)
    #: Why evenbench could not attach to it.
    unattached: str | None = None
    #: True if it ran to the job's end.
    has_ended: bool = False

    @cached_property
    def precision(self) -> str:
        """The coarsest that it was declared or seen to compute in."""
        seen = {row.settings.get("precision") for row in self.track.notes.journal}
        if self.facts.get("tf32") is True:
            seen.add("tf32")
        return coarsest(self.declared_precision, *(name for name in PRECISIONS if name in seen))

    @property
    def library(self) -> str | None:
        """The one whose conventions its journal's settings follow."""
        loaded = self.facts.get("frameworks") or {}
        return next((name for name in ("keras", "torch", "jax", "tensorflow") if name in loaded), None)


def coarsest(*precisions: str) -> str:
    return max(precisions, key=PRECISIONS.index)
