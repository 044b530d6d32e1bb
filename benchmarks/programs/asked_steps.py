"""A loop that runs under the harness, or without it for as many steps as each line of its input asks."""

import sys
import time

from evenbench import trial

UNTIMED = 10


def steps(batches, **callbacks):
    """Without the harness, print the mean step time of each stretch."""
    if trial.job:
        yield from trial.steps(batches, **callbacks)
        return
    endless = (batch for _ in iter(int, 1) for batch in batches)
    for line in sys.stdin:
        for number in range(UNTIMED + int(line)):
            if number == UNTIMED:
                started = time.perf_counter()
            yield next(endless)
        print((time.perf_counter() - started) / int(line), flush=True)
