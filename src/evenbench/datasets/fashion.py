"""Fashion-MNIST: from Debian's package where that is installed, or else from its makers."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from evenbench.datasets import Dataset, idx
from evenbench.datasets.download import DownloadError, download
from evenbench.errors import EvenbenchError
from evenbench.util.progress import Progress

INSTALLED = Path("/usr/share/datasets/fashion-mnist")
MIRROR = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
#: Its copies are compressed in different ways, so they are known by their content alone.
CONTENT_SHA256 = "ca3ab2a37f845e1b8ae23cab1b51749a3011ba3bf1d9016176d75cbaabac376f"
MAX_FILE_BYTES = 30_000_000


def fetch(folder: Path, local: Path | None, progress: Progress) -> dict[str, Any]:
    mirror = os.environ.get("EVENBENCH_FASHION_MNIST_URL", MIRROR).rstrip("/")
    if not local and INSTALLED.is_dir():
        local = INSTALLED
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        try:
            if not local:
                for name in idx.FILES.values():
                    download(f"{mirror}/{name}.gz", None, MAX_FILE_BYTES, Path(scratch, f"{name}.gz"), progress)
        except DownloadError as error:
            raise EvenbenchError(
                f"cannot fetch Fashion-MNIST ({error}). Install Debian's dataset-fashion-mnist or, with its four "
                "files in a folder, run: evenbench data fetch fashion-mnist --from FOLDER"
            ) from None
        arrays = idx.read_folder(local or Path(scratch))
    return idx.keep(arrays, folder, "Fashion-MNIST", str(local or mirror), CONTENT_SHA256)


DATASETS = [
    Dataset(
        "fashion-mnist",
        "70,000 pictures of clothes, 28×28 pixels",
        "Han Xiao, Kashif Rasul and Roland Vollgraf, Zalando; MIT",
        fetch,
    )
]
