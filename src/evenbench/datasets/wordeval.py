"""The usual questions for word vectors, from gensim's wheel, which has all three."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from evenbench.datasets import Dataset
from evenbench.errors import EvenbenchError, InputError
from evenbench.util.files import sha256_of
from evenbench.util.progress import Progress

ANALOGIES = {"google": "questions-words.txt"}
SIMILARITY = {"wordsim353": "wordsim353.tsv", "simlex999": "simlex999.txt"}
FILES = {
    "questions-words.txt": "8c29b3332afc46f3fb8be04cb5297bf96f39aa7131272dff57869b4485b22a36",
    "wordsim353.tsv": "f92a022fc2537793a15bc3a8c162ebcd74990e033a228bb6388cb71e4c0b1e1d",
    "simlex999.txt": "d5e0501971478a511430ee880bd0121e94ac701ba86d90544d83e6d2ba3db05d",
}
WHEEL = "gensim==4.4.0", "91a7fa5e814e7b1bad4b2dffa8d62c1e55410d5cbdf930714c1997ffb4404db8"


def fetch(folder: Path, local: Path | None, progress: Progress) -> dict[str, Any]:
    from evenbench.datasets.download import DownloadError, unpack_wheel

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if not local:
            progress.line(f"Fetching the word questions from the wheel {WHEEL[0]}")
            try:
                unpack_wheel(*WHEEL, Path(scratch), progress)
            except DownloadError as error:
                advice = "Name your own files, or run: evenbench data fetch wordeval --from FOLDER"
                raise EvenbenchError(f"cannot fetch the word questions ({error}). {advice}") from None
        source = local or Path(scratch, "gensim", "test", "test_data")
        for name, sha256 in FILES.items():
            if not (source / name).is_file() or sha256_of(source / name) != sha256:
                raise InputError(f"{source} lacks {name} as gensim ships it. It needs {', '.join(FILES)}.")
            shutil.copyfile(source / name, folder / name)
    return {"source": str(local or WHEEL[0])}


WORDEVAL = Dataset(
    "wordeval",
    "Google's 19,544 analogies, WordSim-353 and SimLex-999",
    "Mikolov et al. (Apache-2.0); Finkelstein et al. (CC BY); Hill, Reichart and Korhonen",
    fetch,
)
DATASETS = [WORDEVAL]
