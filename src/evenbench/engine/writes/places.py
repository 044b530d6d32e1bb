"""Where a trial's writes go, and which folders stay real."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from evenbench.system.process.mount_namespace import is_under, mount_types
from evenbench.system.process.tree import LaunchError, ProcessTree
from evenbench.util import cache

#: Each cache of downloads or compiled code: the variable that moves it, its usual place, and its folders there.
CACHES = (
    ("HF_HOME", "{cache}/huggingface", ("hub", "xet", "datasets", "modules")),
    ("HF_HUB_CACHE", None, ("",)),
    ("HF_DATASETS_CACHE", None, ("",)),
    ("TORCH_HOME", "{cache}/torch", ("hub",)),
    ("TORCH_EXTENSIONS_DIR", "{cache}/torch_extensions", ("",)),
    ("KERAS_HOME", "{home}/.keras", ("datasets", "models")),
    ("TFDS_DATA_DIR", "{home}/tensorflow_datasets", ("",)),
    ("KAGGLEHUB_CACHE", "{cache}/kagglehub", ("",)),
    ("SCIKIT_LEARN_DATA", "{home}/scikit_learn_data", ("",)),
    ("NLTK_DATA", "{home}/nltk_data", ("",)),
    ("TIKTOKEN_CACHE_DIR", "{temporary}/data-gym-cache", ("",)),
    ("MPLCONFIGDIR", "{cache}/matplotlib", ("",)),
    ("UV_CACHE_DIR", "{cache}/uv", ("",)),
    ("PIP_CACHE_DIR", "{cache}/pip", ("",)),
    ("PYTHONPYCACHEPREFIX", None, ("",)),
)
IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs")
#: By the devices of a study's folder and its run's.
_overlay_places: dict[tuple[int, int], Path | None] = {}


def shared_caches(env: Mapping[str, str], study: Path) -> list[str]:
    """Return the caches that all trials share, whether or not they exist yet."""
    home = env.get("HOME") or os.path.expanduser("~")
    usual = {"home": home, "cache": env.get("XDG_CACHE_HOME") or f"{home}/.cache", "temporary": tempfile.gettempdir()}
    folders = [str(cache.home() / name) for name in ("envs", "staged")]
    for variable, default, names in CACHES:
        if place := env.get(variable) or (default and default.format(**usual)):
            folders += [str(study / os.path.expanduser(place) / name) for name in names]
    # A variable may name a folder that is much more than a cache.
    wider = [os.path.realpath(folder) for folder in (study, home, tempfile.gettempdir())]
    paths = dict.fromkeys(map(os.path.realpath, folders))
    return [path for path in paths if not any(is_under(folder, [path]) for folder in wider)]


def make_hub_cache(caches: Iterable[str]) -> None:
    """Make the Hugging Face Hub's cache if it is missing. Its downloader is native code, which needs real folders."""
    for path in caches:
        if os.path.basename(path) == "xet":
            with suppress(OSError):
                for name in ("hub", "xet"):
                    Path(path).with_name(name).mkdir(parents=True, exist_ok=True)


def places_on_disk(run: Path) -> list[Path]:
    """Return where a trial's writes may be kept. Those on the run's disk come first, since files can move there."""
    usual = [Path(os.path.realpath(place)) for place in (tempfile.gettempdir(), "/var/tmp", cache.home(), run)]
    places = [place for place in usual if os.access(place, os.W_OK)]
    on_disk = [place for place in places if not _is_in_memory(place)] or places
    return sorted(on_disk, key=lambda place: place.stat().st_dev != run.stat().st_dev)


def overlay_place(study: Path, run: Path) -> Path | None:
    """Return a place that can hold an overlay's writes, or None where this user can have no overlay."""
    status = study.stat()
    # A user namespace knows one user and one group, and an overlay in it can't copy the files of any other.
    is_foreign = os.geteuid() != 0 and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
    if sys.platform != "linux" or is_foreign:
        return None
    devices = status.st_dev, run.stat().st_dev
    known = _overlay_places.get(devices)
    if devices not in _overlay_places or (known and not known.is_dir()):
        working = (place for place in places_on_disk(run) if _takes_overlay(place, study))
        _overlay_places[devices] = next(working, None)
    return _overlay_places[devices]


def view_of(folder: Path, real: Iterable[str], study: Path, skips_sync: bool) -> dict[str, object]:
    """Return the arguments of `mount_namespace.enter`."""
    existing = [path for path in real if os.path.isdir(path)]
    return {"folder": folder, "real": existing, "private": [os.path.realpath(study)], "skips_sync": skips_sync}


def _takes_overlay(place: Path, study: Path) -> bool:
    with suppress(LaunchError), tempfile.TemporaryDirectory("", "evenbench-writes-", place, True) as name:
        folder = Path(name)
        view = view_of(folder, [], study, skips_sync=True)
        with ProcessTree(["/bin/sh", "-c", ":"], {}, study, Path(os.devnull), private=folder, view=view) as tree:
            ending = tree.poll(30)
            return ending is not None and ending.status == 0
    return False


def _is_in_memory(path: Path) -> bool:
    if sys.platform != "linux":
        return False
    types = mount_types()
    nearest = max((mount for mount in types if is_under(str(path), [mount])), key=len, default="")
    return types.get(nearest) in IN_MEMORY
