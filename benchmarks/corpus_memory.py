"""The peak memory of preparing a corpus that is one long line, by its length and by its vocabulary."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import options

PREPARE = """
import sys
from evenbench.progress import Progress
from evenbench.workloads.words.corpus import prepared
print(prepared(sys.argv[1], "letters", None, Progress()).tokens)
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def measure(tokens, vocabulary):
    random = np.random.default_rng(0)
    words = random.integers(97, 123, (vocabulary, 6), np.uint8)
    words[:, -1] = ord(" ")
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "corpus.txt")).open("wb") as file:
            for _ in range(tokens // 10**6):
                file.write(words[random.integers(vocabulary, size=10**6)].tobytes())
        started, env = time.monotonic(), os.environ | {"EVENBENCH_HOME": folder}
        counted, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", PREPARE, path], env=env).split())
        sizes = f"{counted:,} tokens ({path.stat().st_size / 1e6:.0f} MB) of {vocabulary:,} words"
        print(f"{sizes}: {kilobytes * 1024 / 1e6:.0f} MB, {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    chosen = options(__doc__, tokens=5_000_000, vocabulary=100_000)
    for longer, wider in ((1, 1), (10, 1), (1, 10)):
        measure(longer * chosen.tokens, wider * chosen.vocabulary)
