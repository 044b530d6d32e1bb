"""Real verdicts beside a noisy neighbour, for equal contenders and for a 10% slowdown. Needs hyperfine."""

import json
import subprocess
import tempfile
import time
from collections import Counter

from common import command, noisy_neighbour, options, run
from scipy.stats import ttest_ind


def hyperfine(commands):
    """Return the verdict of Welch's t test at 5% on ten runs each, and the seconds that they took."""
    with tempfile.NamedTemporaryFile() as export:
        started = time.monotonic()
        arguments = ["hyperfine", "--runs", "10", "--export-json", export.name, *commands]
        subprocess.run(arguments, check=True, capture_output=True)
        seconds = time.monotonic() - started
        baseline, other = (result["times"] for result in json.load(export)["results"])
    test = ttest_ind(other, baseline, equal_var=False)
    return "unknown" if test.pvalue >= 0.05 else "slower" if test.statistic > 0 else "faster", seconds


def study(commands, budget_s, seed):
    started = time.monotonic()
    row = run({"seed": seed}, commands=commands, budget=budget_s).results[1]
    bounds = " ".join(f"{row['speedup'][key] or 0:.3f}" for key in ("low", "value", "high"))
    print(f"  {row['verdict']} {bounds}, {row['rounds']} rounds, {time.monotonic() - started:.0f} of {budget_s:.0f} s")
    return row["verdict"]


if __name__ == "__main__":
    chosen = options(__doc__, equal=40, slowed=20, steps=300, budget=15.0)
    plain, slowed = (command("programs/matmul_loop.py", chosen.steps, count) for count in (10, 11))
    ours, theirs = Counter(), Counter()
    with noisy_neighbour():
        for number in range(chosen.slowed):
            word, took_s = hyperfine([plain, slowed])
            theirs[word] += 1
            ours[study([plain, slowed], took_s, number)] += 1
        print(f"10% slower: evenbench {dict(ours)}; a t test on hyperfine's times {dict(theirs)}")
        print("equal:", dict(Counter(study([plain, plain], chosen.budget, number) for number in range(chosen.equal))))
