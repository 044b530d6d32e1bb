"""The time to name the best of twelve loops, each with one more matrix product in a step than the last."""

import random
import time

from common import command, options, run

if __name__ == "__main__":
    chosen = options(__doc__, studies=3)
    for seed in range(chosen.studies):
        products = random.Random(seed).sample(range(10, 22), 12)
        contenders = [
            {"name": f"{count} products", "command": command("programs/matmul_loop.py", 200, count)}
            for count in products
        ]
        started = time.monotonic()
        study = run({"contenders": contenders})
        (summary,) = study.analysis.results.comparisons
        rounds = [row["rounds"] for row in study.results]
        unknown = sum(row["verdict"] == "unknown" for row in study.results)
        print(f"{summary.fastest} in {time.monotonic() - started:.0f} s; rounds {rounds}; {unknown} unknown")
