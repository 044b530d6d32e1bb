"""Real verdicts on a NumPy loop, on a quiet machine and beside a noisy neighbour. Slowdowns need hyperfine."""

import json
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import nullcontext

from common import command, noisy_neighbour, options, run
from scipy.stats import ttest_ind

STEPS, PRODUCTS = 150, 20


def loop(products, threads):
    return f"OPENBLAS_NUM_THREADS={threads} " + command("programs/matmul_loop.py", STEPS * threads, products)


def hyperfine(commands, budget_s):
    """Return the verdict of Welch's t test at 5% on as many runs as fit the budget."""
    times = []
    for line in commands:
        deadline = time.monotonic() + budget_s / len(commands)
        times.append([])
        while time.monotonic() < deadline or len(times[-1]) < 2:
            with tempfile.NamedTemporaryFile() as export:
                arguments = ["hyperfine", "--runs", "1", "--export-json", export.name, line]
                subprocess.run(arguments, check=True, capture_output=True)
                times[-1] += json.load(export)["results"][0]["times"]
    test = ttest_ind(times[1], times[0], equal_var=False)
    return "unknown" if test.pvalue >= 0.05 else "slower" if test.statistic > 0 else "faster"


def studies(title, commands, budget_s, count, truth):
    """Print the verdicts, and how many of the intervals hold the true speed-up."""
    verdicts, held, seconds = Counter(), 0, []
    for seed in range(count):
        started = time.monotonic()
        row = run({"seed": seed}, commands=commands, budget=budget_s).results[1]
        seconds.append(time.monotonic() - started)
        low, value, high = ((row["speedup"] or {}).get(key) or 0 for key in ("low", "value", "high"))
        left_out = f"{row['disturbed_turns']} of {row['turns']} turns left out"
        bounds = f"({low:.3f}–{high:.3f})"
        print(f"  {row['verdict']} {value:.3f} {bounds}, n={row['rounds']}, {seconds[-1]:.0f} s, {left_out}")
        verdicts[row["verdict"]] += 1
        held += low <= truth <= high
    if count:
        spread = f"{sorted(seconds)[count // 2]:.0f} s at the median, {max(seconds):.0f} s at most"
        print(f"{title}: {dict(verdicts)}; {held} of {count} intervals hold {truth:.3f}; {spread}")


def long_quiet_run(commands):
    speedup = run({"interval": "0.7%"}, commands=commands, budget=60).results[1]["speedup"]
    print(f"a long quiet run: {speedup['value']:.3f} ({speedup['low']:.3f}–{speedup['high']:.3f})")
    return speedup["value"]


if __name__ == "__main__":
    chosen = options(__doc__, quiet=40, noisy=40, one_thread=20, all_cores=20, hyperfine=10)
    for title, count in (("quiet", chosen.quiet), ("beside the neighbour", chosen.noisy)):
        with nullcontext() if title == "quiet" else noisy_neighbour():
            studies(f"equal, {title}", [loop(PRODUCTS, 1)] * 2, 60, count, 1)
    for threads, budget_s, count in ((1, 20, chosen.one_thread), (2, 60, chosen.all_cores)):
        if not count:
            continue
        pair = [loop(PRODUCTS, threads), loop(PRODUCTS + 1, threads)]
        truth = long_quiet_run(pair)
        with noisy_neighbour():
            studies(f"5% more work on {threads} threads in {budget_s} s", pair, budget_s, count, truth)
            print("  hyperfine:", dict(Counter(hyperfine(pair, budget_s) for _ in range(chosen.hyperfine))))
