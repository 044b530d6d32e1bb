"""The demo's speed-ups and its time, on a quiet machine and beside a noisy neighbour."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext

from common import HERE, noisy_neighbour, options


def demo():
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        arguments = [sys.executable, "-m", "evenbench", "run", HERE.parent / "examples/demo.yaml", "--json"]
        printed = json.loads(subprocess.run(arguments, cwd=folder, capture_output=True).stdout)
    _, *rows = printed["results"]
    for row in rows:
        low, value, high = ((row["speedup"] or {}).get(key) or 0 for key in ("low", "value", "high"))
        width = f"±{high / value - 1:.1%}" if high else "no interval"
        print(f"  {row['contender']}: {row['verdict']} {value:.3f} ({low:.3f}–{high:.3f}), {width}, n={row['rounds']}")
    if why_alone := printed["comparisons"][0]["mode_reason"]:
        print(f"  {why_alone}")
    print(f"  {time.monotonic() - started:.0f} s, on {rows[0]['primary_metric']}")


if __name__ == "__main__":
    chosen = options(__doc__, quiet=3, noisy=3)
    for title, count in (("quiet", chosen.quiet), ("beside the neighbour", chosen.noisy)):
        with nullcontext() if title == "quiet" else noisy_neighbour():
            for _ in range(count):
                print(title)
                demo()
