"""A net's data in the one form that every adapter loads: float32 inputs or int32 tokens, and labels, as `.npy`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from functools import cache as remember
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
    Form,
    Outline,
    array_files,
    outline_of,
    read_source,
    tidy,
)

#: Known beforehand, so that a study is checked before anything is fetched.
PUBLIC = {
    "mnist": Outline((28, 28, 1), 10, 60_000, 10_000),
    "fashion-mnist": Outline((28, 28, 1), 10, 60_000, 10_000),
    "cifar10": Outline((32, 32, 3), 10, 50_000, 10_000),
    "imagenet": Outline((224, 224, 3), 1000, 1_281_167, 50_000),
}
#: Random data repeats past this many values, unless a batch is larger.
MOST_SYNTHETIC_VALUES = 2**26
#: A part's inputs one by one, and its labels.
Part = tuple[Iterable[NDArray[Any]], NDArray[Any]]


def outline(form: Form) -> Outline:
    whole = PUBLIC[form.data] if form.data in PUBLIC else _inspect(form, _stamps(form))[0]
    if form.data in PUBLIC and (form.tokens or form.labels == "numbers"):
        raise InputError(f"{form.data} holds images and their classes. Tokens or numbers to predict need an .npz file.")
    if form.data in PUBLIC and form.data not in datasets() and not form.synthetic:
        raise InputError(f"{form.data} can't be downloaded. Give its folder as `data`, or say `synthetic: true`.")
    if form.synthetic and form.data not in PUBLIC:
        raise InputError(f"`synthetic` stands in for one of {', '.join(PUBLIC)}. Leave it out for your own data.")
    if form.image_size and len(whole.input_shape) != 3:
        raise InputError(f"{form.data} holds no images. Leave out image_size.")
    shape = (form.image_size, form.image_size, whole.input_shape[2]) if form.image_size else whole.input_shape
    train, test = (min(size, form.samples or size) for size in (whole.train_size, whole.test_size))
    found = replace(whole, input_shape=shape, train_size=train, test_size=test)
    _check_size(math.prod(shape) * (stored_samples(found, form) + test * (not form.synthetic)), form)
    return found


def stored_samples(found: Outline, form: Form) -> int:
    room = max(form.fewest_synthetic, MOST_SYNTHETIC_VALUES // math.prod(found.input_shape))
    return min(found.train_size, room) if form.synthetic else found.train_size


def prepared(form: Form, progress: Progress) -> tuple[dict[str, Path], dict[str, str]]:
    """Return the files by name, and their hashes."""
    found = outline(form)
    if form.data in PUBLIC:
        form = replace(form, labels="classes", channels="last")
        key = "" if form == Form(form.data) else f"-{short_hash(astuple(form))}"
    else:
        key = f"-{_inspect(form, _stamps(form))[1]}"
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(Path(form.data).stem)}{key}-float32")

    def convert(folder: Path) -> dict[str, Any]:
        progress.status(f"Preparing {form.data}")
        for part, (inputs, labels) in zip(("train", "test"), _parts(form, found, progress), strict=True):
            _save_inputs(folder / f"x_{part}.npy", inputs, (len(labels), *found.input_shape), form.tokens)
            np.save(folder / f"y_{part}.npy", labels)
        source = f"random values in the shape of {form.data}" if form.synthetic else form.data
        return {"source": source, "hashes": {name: sha256_of(folder / f"{name}.npy") for name in NAMES}}

    hashes = entry.ensure(convert, progress)["hashes"]
    return {name: entry.path / f"{name}.npy" for name in NAMES}, hashes


def _parts(form: Form, found: Outline, progress: Progress) -> Iterator[Part]:
    shape, random = found.input_shape, np.random.default_rng(0)
    if form.synthetic:
        for count in (stored_samples(found, form), 1):
            labels = random.integers(found.classes, size=count, dtype=np.int32)
            yield (random.random(shape, np.float32) for _ in range(count)), labels
    elif form.data not in PUBLIC and not array_files(Path(form.data)):
        for listed in _images(form).parts.values():
            files, classes = zip(*listed, strict=True)
            yield (images.read_image(file, shape) for file in files), np.array(classes, np.int32)
    else:
        if form.data in PUBLIC:
            raw = datasets()[form.data].ensure(progress)
            arrays = tidy({name: np.load(raw / f"{name}.npy", mmap_mode="r") for name in NAMES}, form)
        else:
            arrays = read_source(form)
        for inputs, labels in ((arrays[f"x_{part}"], arrays[f"y_{part}"]) for part in ("train", "test")):
            rows = _chosen(len(labels), form)
            samples = map(inputs.__getitem__, rows)
            yield (one if one.shape == shape else images.resized(one, shape) for one in samples), labels[rows]


def _chosen(count: int, form: Form) -> NDArray[Any]:
    """Drawn, since data is often sorted by class."""
    return np.sort(np.random.default_rng(0).permutation(count)[: form.samples])


def _images(form: Form) -> images.ImageFolder:
    """Only those that are used, so that no other is opened."""
    whole = images.find_images(Path(form.data))
    parts = {part: [listed[index] for index in _chosen(len(listed), form)] for part, listed in whole.parts.items()}
    _check_size((form.image_size or 1) ** 2 * sum(map(len, parts.values())), form)
    return replace(whole, parts=parts)


def _check_size(values: int, form: Form) -> None:
    if 4 * values > MAX_UNPACKED_BYTES:
        raise InputError(f"as float32, {form.data} is over the limit of 16 GiB. Lower image_size or samples.")


def _stamps(form: Form) -> tuple[tuple[Path, int], ...]:
    files = array_files(Path(form.data)) or _images(form).files
    return tuple((file, file.stat().st_mtime_ns) for file in files)


@remember
def _inspect(form: Form, stamps: tuple[tuple[Path, int], ...]) -> tuple[Outline, str]:
    contents: list[object] = [sha256_of(file) for file, _ in stamps]
    if array_files(Path(form.data)):
        found = outline_of(read_source(form), form)
    elif form.tokens or form.labels == "numbers":
        raise InputError(f"{form.data} holds images and their classes. Tokens or numbers to predict need an .npz file.")
    else:
        folder = _images(form)
        found = Outline(folder.shape(form.image_size), folder.classes, *map(len, folder.parts.values()))
        contents += [[label for _, label in part] for part in folder.parts.values()]
    return found, short_hash(contents, astuple(form)[1:])


def _save_inputs(path: Path, samples: Iterable[NDArray[Any]], shape: tuple[int, ...], are_tokens: bool) -> None:
    """Convert one by one, so that the harness never holds a float copy. Bytes are pixels, scaled to 0–1."""
    kind = "<i4" if are_tokens else "<f4"
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": shape})
        for sample in samples:
            values = np.asarray(sample, kind)
            file.write((values / np.float32(255) if sample.dtype == np.uint8 else values).tobytes())
