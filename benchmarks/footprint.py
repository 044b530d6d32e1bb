"""The accuracy of the memory figure, and evenbench's own time and memory."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import HERE, command, options, run

EVENBENCH = Path(sys.executable).with_name("evenbench")
#: Prints the harness's own high-water mark, which leaves its children out.
DEMO = """
import atexit, sys
from evenbench.cli import main
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr))
main()
"""


def forking_program():
    sizes = [(0, 0), (300, 100), (2000, 50), (50, 700)]
    rows = run({}, commands=[command("programs/forking.py", *size) for size in sizes], rounds=3).results
    interpreter, *peaks = (row["metrics"]["peak_memory_bytes"]["value"] / 1e6 for row in rows)
    for (shared, own), peak in zip(sizes[1:], peaks, strict=True):
        known = shared + 3 * own
        print(
            f"{shared} MB shared + 3 × {own} MB: {peak:.0f} MB, {peak / known - 1:+.1%} (empty: {interpreter:.0f} MB)"
        )


def timed(*arguments, **keys):
    started = time.monotonic()
    done = subprocess.run(arguments, check=True, capture_output=True, text=True, **keys)
    return time.monotonic() - started, done


if __name__ == "__main__":
    chosen = options(__doc__, demos=1)
    forking_program()
    print(f"--help: {statistics.median(timed(EVENBENCH, '--help')[0] for _ in range(20)):.3f} s")
    timed(EVENBENCH, "env", "build", HERE.parent / "examples/demo.yaml")
    timed(EVENBENCH, "data", "fetch", "mnist")
    for _ in range(chosen.demos):
        with tempfile.TemporaryDirectory() as folder:
            seconds, demo = timed(sys.executable, "-c", DEMO, "run", HERE.parent / "examples/demo.yaml", cwd=folder)
        print(f"{demo.stdout}demo: {seconds:.0f} s; harness memory: {int(demo.stderr.split()[-2]) * 1024 / 1e6:.0f} MB")
