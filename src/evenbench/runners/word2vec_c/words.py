"""Runs the original word2vec, which the `word2vec` package compiles."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from evenbench.runners.word_job import WordJob


def main() -> None:
    job = WordJob()
    # It copies paths into 100 bytes, unchecked.
    os.symlink(job.corpus, "corpus")
    os.symlink(job.output, "vectors")
    flags = {"train": "corpus", "output": "vectors", "binary": 1, "debug": 1, "threads": job.threads}
    flags |= {"cbow": int(job.architecture == "cbow"), "hs": int(not job.negative), "negative": job.negative}
    flags |= {"size": job.dimensions, "window": job.window, "sample": job.sample, "min-count": job.min_count}
    flags |= {"iter": job.epochs, "alpha": job.lr}
    arguments = [text for name, value in flags.items() for text in (f"-{name}", str(value))]
    done = subprocess.run([Path(sys.executable).with_name("word2vec"), *arguments], stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    if done.returncode:
        sys.exit(done.returncode if done.returncode > 0 else 128 - done.returncode)
    # It counts each line's end as a word.
    tokens = int(re.findall(r"Words in train file: (\d+)", done.stdout)[0]) - job.lines
    job.report_work({"word2vec.c": "0.1c"}, tokens, ["takes no seed"], noise_exponent=0.75, min_lr=job.lr / 10_000)


if __name__ == "__main__":
    main()
