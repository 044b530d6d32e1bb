"""`diff` and `bisect` on a NumPy loop beside a noisy neighbour, and `asv continuous` on the same commits."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from common import noisy_neighbour, options

import evenbench

PRODUCTS = 20
FILES = {
    "pyproject.toml": '[project]\nname = "net"\nversion = "1"\ndependencies = ["numpy"]\n'
    '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n',
    "train.py": "import net\nfrom evenbench import trial\n\nfor _ in trial.steps(range(150), weights=net.weights):\n"
    "    net.step()\n",
    "speed/__init__.py": "",
    "speed/steps.py": "import net\n\n\ndef time_step():\n    net.step()\n",
    "asv.conf.json": json.dumps(
        {"version": 1, "project": "net", "repo": ".", "branches": ["main"], "benchmark_dir": "speed"}
        | {"environment_type": "virtualenv", "matrix": {"numpy": []}, "build_cache_size": 8}
        | {"build_command": ["python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"]}
    ),
    ".gitignore": "env/\nresults/\n",
}
NET = """\
import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

left, right, result = np.random.default_rng(0).random((3, 256, 256), "float32")
weights = {{"w": np.zeros(256, "float32")}}


def step():
    for _ in range({products}):
        np.matmul(left, right, out=result)
    weights["w"] += result[0]
"""


def git(*arguments):
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.run(["git", *settings, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    git("add", "-A")
    git("commit", "-q", "-m", "A change")
    return git("rev-parse", "HEAD")


def version(products, note=""):
    return commit({"src/net/__init__.py": NET.format(products=products), "notes.md": f"{note} {time.time()}"})


def diffs(title, base, head, count):
    statuses, seconds = Counter(), []
    for number in range(count):
        started = time.monotonic()
        run = evenbench.diff(base, head, "python train.py", budget="110s", settings=[f"seed={number}"])
        seconds.append(time.monotonic() - started)
        statuses[run.exit_status] += 1
        gates = ", ".join(f"{gate.metric} {gate.change or 0:+.1%} {gate.outcome}" for gate in run.diff.gates)
        print(f"  exit {run.exit_status} in {seconds[-1]:.0f} s: {gates}")
    if count:
        print(f"{title}: {dict(statuses)}; {statistics.fmean(seconds):.0f} s on average, {max(seconds):.0f} at most")


def asv(program, base, head, *flags):
    """Return whether it names a regression, and its seconds. Its results and its machine's file are not kept."""
    started = time.monotonic()
    env = os.environ | {"HOME": str(Path("results").absolute())}
    Path("results").mkdir(exist_ok=True)
    subprocess.run([program, "machine", "--yes"], env=env, check=True, capture_output=True)
    done = subprocess.run([program, "continuous", *flags, base, head], env=env, capture_output=True, text=True)
    if "PERFORMANCE" not in done.stdout and "BENCHMARKS" not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return "PERFORMANCE DECREASED" in done.stdout, time.monotonic() - started


def bisects(count):
    right = 0
    for number in range(count):
        culprit = random.Random(number).randrange(1, 65)
        commits = [version(PRODUCTS + 2 * (position >= culprit)) for position in range(65)]
        started = time.monotonic()
        found = evenbench.bisect(commits[0], commits[-1], "python train.py")
        right += found.first_bad == commits[culprit]
        named = commits.index(found.first_bad) if found.first_bad else found.outcome
        size = f"{found.step.change or 0:+.1%}" if found.step else "no step"
        print(f"  {named} for {culprit}, {size}, {len(found.probes)} probes, {time.monotonic() - started:.0f} s")
    if count:
        print(f"bisects: {right} of {count} right")


if __name__ == "__main__":
    chosen = options(__doc__, unchanged=40, slower=20, bisects=10, asv="asv", asv_tries=10)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        git("init", "-q", "-b", "main")
        commit(FILES)
        base, same, slower = version(PRODUCTS), version(PRODUCTS), version(PRODUCTS + 1)
        for head in (same, slower):
            evenbench.diff(base, head, "python train.py", rounds=0)
        if chosen.asv_tries:
            asv(chosen.asv, base, slower, "--quick")
        with noisy_neighbour():
            diffs("unchanged", base, same, chosen.unchanged)
            diffs("5% more work", base, slower, chosen.slower)
            for flags in ([], ["--factor", "1.03"]) if chosen.asv_tries else ():
                tries = [asv(chosen.asv, base, slower, *flags) for _ in range(chosen.asv_tries)]
                mean_s = statistics.fmean(seconds for _, seconds in tries)
                print(f"asv {flags}: {sum(found for found, _ in tries)} of {len(tries)}, in {mean_s:.0f} s each")
            bisects(chosen.bisects)
