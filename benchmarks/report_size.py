"""The time and size of the HTML report of very large runs, from the command's start to its end."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import HERE, options

sys.path.append(str(HERE.parent / "tests"))
from synthetic import write_run

CONTENDERS = {f"contender-{number}": 0.01 + 0.001 * number for number in range(5)}


def measure(comparisons, rounds, repeats):
    with tempfile.TemporaryDirectory() as folder:
        workloads = [{"name": "mnist-mlp", "batch_size": list(range(10, 10 + comparisons))}]
        run, page = write_run(f"{folder}/run", CONTENDERS, rounds, workloads=workloads, price=1), Path(folder, "r.html")
        times = []
        for _ in range(repeats):
            started = time.monotonic()
            subprocess.run(
                [sys.executable, "-m", "evenbench", "report", run, "-o", page], check=True, capture_output=True
            )
            times.append(time.monotonic() - started)
        seconds, trials = statistics.median(times), comparisons * len(CONTENDERS) * (rounds + 1)
        print(f"{trials:,} trials, {comparisons} comparisons: {seconds:.2f} s, {page.stat().st_size / 1e6:.2f} MB")
    return seconds


if __name__ == "__main__":
    chosen = options(__doc__, repeats=3)
    for count, per_contender in ((2, 1000), (100, 20)):
        small, large = (measure(count, factor * per_contender - 1, chosen.repeats) for factor in (1, 10))
        print(f"ten times the trials: {large / small:.1f} times the time")
