"""Reads a folder of images, with a folder for each class."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenbench.envs import optional
from evenbench.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
TRAIN = ("train", "training")
TEST = ("test", "testing", "val", "valid", "validation")
EXIF_ORIENTATION = 0x0112
#: The orientations that swap width and height.
QUARTER_TURNS = (5, 6, 7, 8)
GREY = ("1", "L", "LA", "I", "I;16")
#: Without a test folder, one in this many images of a class is held out.
HELD_OUT = 5
LAYOUT = "It needs CLASS/*.jpg, or train/CLASS/*.jpg and test/CLASS/*.jpg, or MNIST's or CIFAR-10's files."


@dataclass(frozen=True)
class ImageFolder:
    #: For "train" and "test", each file with its class.
    parts: dict[str, list[tuple[Path, int]]]
    classes: int

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts.values() for file, _ in part]

    def shape(self, size: int | None) -> tuple[int, int, int]:
        """Return the images' height, width and channels, reading only their headers."""
        sizes = {}
        is_grey = True
        for file in self.files:
            with _opened(file) as image:
                is_turned = size is None and image.getexif().get(EXIF_ORIENTATION, 1) in QUARTER_TURNS
                sizes[image.size if is_turned else image.size[::-1]] = file
                is_grey &= image.mode in GREY
            if size is None and len(sizes) > 1:
                raise InputError(f"{' and '.join(map(str, sizes.values()))} differ in size. Give an image_size.")
        height, width = (size, size) if size else next(iter(sizes))
        return height, width, 1 if is_grey else 3


def find_images(folder: Path) -> ImageFolder:
    inner = {name.lower(): path for name, path in _folders(folder).items()}
    train = _labelled_folder(inner, TRAIN)
    test = _labelled_folder(inner, TEST)
    if not train and len(inner) == 1:
        (only,) = inner.values()
        if _folders(only):
            return find_images(only)  # As an unpacker leaves it.
    known = _by_class(train or folder)
    if train and test:
        held_out = _by_class(test)
    else:
        held_out = {name: files[HELD_OUT - 1 :: HELD_OUT] for name, files in known.items()}
        known = {name: [file for n, file in enumerate(files, 1) if n % HELD_OUT] for name, files in known.items()}
    if not known or not any(held_out.values()):
        raise InputError(f"{folder} has too few images to train and to test on. {LAYOUT}")
    if strange := sorted(held_out.keys() - known.keys()):
        raise InputError(f"{test} has the class {strange[0]!r}, and {train} has not. Give both the same folders.")
    parts = {
        part: [(file, number) for number, name in enumerate(known) for file in found.get(name, [])]
        for part, found in (("train", known), ("test", held_out))
    }
    return ImageFolder(parts, len(known))


def _labelled_folder(folders: dict[str, Path], names: tuple[str, ...]) -> Path | None:
    """Return the first folder of one of these names that has classes in it. Without them it has no labels."""
    for name in names:
        if name in folders and _by_class(folders[name]):
            return folders[name]
    return None


def read_image(file: Path, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    optional.require(optional.IMAGES)
    from PIL import Image, ImageOps

    with _opened(file) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):  # Converting 16 bits would clip them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return _fitted(image.convert("L" if shape[2] == 1 else "RGB"), shape)


def resized(pixels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    optional.require(optional.IMAGES)
    from PIL import Image

    planes = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    return np.dstack([_fitted(Image.fromarray(planes[..., channel]), shape) for channel in range(shape[2])])


def _fitted(image: Image.Image, shape: tuple[int, ...]) -> NDArray[Any]:
    from PIL import Image, ImageOps

    pixels = np.asarray(ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.BILINEAR))
    return pixels.reshape(*shape[:2], -1)


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    optional.require(optional.IMAGES)
    from PIL import Image

    try:
        with Image.open(file) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} is not a readable image ({error}). Remove or replace it.") from None


def _folders(folder: Path) -> dict[str, Path]:
    found = {unicodedata.normalize("NFC", path.name): path for path in folder.iterdir() if path.is_dir()}
    return {name: found[name] for name in sorted(found) if not name.startswith((".", "__MACOSX"))}


def _by_class(folder: Path) -> dict[str, list[Path]]:
    listed = {name: _listed(path.resolve(), path.stat().st_mtime_ns) for name, path in _folders(folder).items()}
    return {name: files for name, files in listed.items() if files}


@cache
def _listed(folder: Path, changed_ns: int) -> list[Path]:
    """List a folder's images. `changed_ns` only keeps the cache from answering for old contents."""
    named = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in named if not any(part[0] == "." for part in path.relative_to(folder).parts))
