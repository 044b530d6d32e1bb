"""A net's data in the one form that every adapter loads: float32 inputs or int32 tokens, and labels, as `.npy`."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenbench.datasets import CACHE_NAMESPACE, datasets
from evenbench.errors import InputError
from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash, slug
from evenbench.util.progress import Progress
from evenbench.workloads.nets import images
from evenbench.workloads.nets.sources import (
    MAX_UNPACKED_BYTES,
    NAMES,
    DataShape,
    DataSpec,
    array_files,
    read_source,
    shape_of,
    tidy,
)

#: Known beforehand, so that a study is checked before anything is fetched.
PUBLIC = {
    "mnist": DataShape((28, 28, 1), 10, 60_000, 10_000),
    "fashion-mnist": DataShape((28, 28, 1), 10, 60_000, 10_000),
    "cifar10": DataShape((32, 32, 3), 10, 50_000, 10_000),
    "imagenet": DataShape((224, 224, 3), 1000, 1_281_167, 50_000),
}
#: Random data repeats past this many values, unless a batch is larger.
MOST_SYNTHETIC_VALUES = 2**26
#: A part's inputs one by one, and its labels.
Part = tuple[Iterable[NDArray[Any]], NDArray[Any]]


def outline(spec: DataSpec) -> DataShape:
    """Check that the data fits what the net wants, and return its shape after resizing and sampling."""
    whole = PUBLIC[spec.data] if spec.data in PUBLIC else _inspect(spec, _stamps(spec))[0]
    if spec.data in PUBLIC and (spec.tokens or spec.labels == "numbers"):
        raise InputError(f"{spec.data} holds images and their classes. Tokens or numbers to predict need an .npz file.")
    if spec.data in PUBLIC and spec.data not in datasets() and not spec.synthetic:
        raise InputError(f"{spec.data} can't be downloaded. Give its folder as `data`, or say `synthetic: true`.")
    if spec.synthetic and spec.data not in PUBLIC:
        raise InputError(f"`synthetic` stands in for one of {', '.join(PUBLIC)}. Leave it out for your own data.")
    if spec.image_size and len(whole.input_shape) != 3:
        raise InputError(f"{spec.data} holds no images. Leave out image_size.")
    shape = (spec.image_size, spec.image_size, whole.input_shape[2]) if spec.image_size else whole.input_shape
    train = min(whole.train_size, spec.samples or whole.train_size)
    test = min(whole.test_size, spec.samples or whole.test_size)
    data_shape = replace(whole, input_shape=shape, train_size=train, test_size=test)
    stored_test = 0 if spec.synthetic else test
    _check_size(math.prod(shape) * (stored_samples(data_shape, spec) + stored_test), spec)
    return data_shape


def stored_samples(data_shape: DataShape, spec: DataSpec) -> int:
    """Return how many training samples are on disk. Random data has fewer than it stands for."""
    room = max(spec.fewest_synthetic, MOST_SYNTHETIC_VALUES // math.prod(data_shape.input_shape))
    return min(data_shape.train_size, room) if spec.synthetic else data_shape.train_size


def prepared(spec: DataSpec, progress: Progress) -> tuple[dict[str, Path], dict[str, str]]:
    """Return the files by name, and their hashes."""
    data_shape = outline(spec)
    if spec.data in PUBLIC:
        spec = replace(spec, labels="classes", channels="last")
        key = "" if spec == DataSpec(spec.data) else f"-{short_hash(astuple(spec))}"
    else:
        key = f"-{_inspect(spec, _stamps(spec))[1]}"
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(Path(spec.data).stem)}{key}-float32")

    def convert(folder: Path) -> dict[str, Any]:
        progress.status(f"Preparing {spec.data}")
        for part, (inputs, labels) in zip(("train", "test"), _parts(spec, data_shape, progress), strict=True):
            _save_inputs(folder / f"x_{part}.npy", inputs, (len(labels), *data_shape.input_shape), spec.tokens)
            np.save(folder / f"y_{part}.npy", labels)
        source = f"random values in the shape of {spec.data}" if spec.synthetic else spec.data
        return {"source": source, "hashes": {name: sha256_of(folder / f"{name}.npy") for name in NAMES}}

    hashes = entry.ensure(convert, progress)["hashes"]
    return {name: entry.path / f"{name}.npy" for name in NAMES}, hashes


def _parts(spec: DataSpec, data_shape: DataShape, progress: Progress) -> Iterator[Part]:
    """Yield the training part, and then the test part."""
    shape = data_shape.input_shape
    if spec.synthetic:
        random = np.random.default_rng(0)
        for count in (stored_samples(data_shape, spec), 1):
            labels = random.integers(data_shape.classes, size=count, dtype=np.int32)
            yield (random.random(shape, np.float32) for _ in range(count)), labels
    elif spec.data not in PUBLIC and not array_files(Path(spec.data)):
        for listed in _images(spec).parts.values():
            files, classes = zip(*listed, strict=True)
            yield (images.read_image(file, shape) for file in files), np.array(classes, np.int32)
    else:
        if spec.data in PUBLIC:
            raw = datasets()[spec.data].ensure(progress)
            arrays = tidy({name: np.load(raw / f"{name}.npy", mmap_mode="r") for name in NAMES}, spec)
        else:
            arrays = read_source(spec)
        for part in ("train", "test"):
            inputs = arrays[f"x_{part}"]
            labels = arrays[f"y_{part}"]
            rows = _chosen(len(labels), spec)
            samples = map(inputs.__getitem__, rows)
            resized = (sample if sample.shape == shape else images.resized(sample, shape) for sample in samples)
            yield resized, labels[rows]


def _chosen(count: int, spec: DataSpec) -> NDArray[Any]:
    """Return the indices of the samples to use. They are drawn at random, since data is often sorted by class."""
    return np.sort(np.random.default_rng(0).permutation(count)[: spec.samples])


def _images(spec: DataSpec) -> images.ImageFolder:
    """Return only the images that are used, so that no other is opened."""
    whole = images.find_images(Path(spec.data))
    parts = {part: [listed[index] for index in _chosen(len(listed), spec)] for part, listed in whole.parts.items()}
    _check_size((spec.image_size or 1) ** 2 * sum(map(len, parts.values())), spec)
    return replace(whole, parts=parts)


def _check_size(values: int, spec: DataSpec) -> None:
    if 4 * values > MAX_UNPACKED_BYTES:
        raise InputError(f"as float32, {spec.data} is over the limit of 16 GiB. Lower image_size or samples.")


def _stamps(spec: DataSpec) -> tuple[tuple[Path, int], ...]:
    """Return the files with their times of change, which keep `_inspect` from answering for old contents."""
    files = array_files(Path(spec.data)) or _images(spec).files
    return tuple((file, file.stat().st_mtime_ns) for file in files)


@functools.cache
def _inspect(spec: DataSpec, stamps: tuple[tuple[Path, int], ...]) -> tuple[DataShape, str]:
    """Return the shape of the user's data, and a hash of its contents and of how it is read."""
    contents: list[object] = [sha256_of(file) for file, _ in stamps]
    if array_files(Path(spec.data)):
        data_shape = shape_of(read_source(spec), spec)
    elif spec.tokens or spec.labels == "numbers":
        raise InputError(f"{spec.data} holds images and their classes. Tokens or numbers to predict need an .npz file.")
    else:
        folder = _images(spec)
        data_shape = DataShape(folder.shape(spec.image_size), folder.classes, *map(len, folder.parts.values()))
        contents += [[label for _, label in part] for part in folder.parts.values()]
    return data_shape, short_hash(contents, astuple(spec)[1:])


def _save_inputs(path: Path, samples: Iterable[NDArray[Any]], shape: tuple[int, ...], are_tokens: bool) -> None:
    """Convert one by one, so that the harness never holds a float copy. Bytes are pixels, scaled to 0–1."""
    kind = "<i4" if are_tokens else "<f4"
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": shape})
        for sample in samples:
            values = np.asarray(sample, kind)
            file.write((values / np.float32(255) if sample.dtype == np.uint8 else values).tobytes())
