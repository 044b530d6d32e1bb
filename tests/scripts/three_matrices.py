"""Three linear regressions on the same batches. Its arguments name changes to it."""

import sys
import time

import numpy as np

from evenbench import trial

changes = sys.argv[1:]
random, noise = np.random.default_rng(0), np.random.default_rng(1)
inputs = random.normal(size=(4096, 32))
targets = inputs @ random.normal(size=(32, 16))
weights = {name: random.normal(0, 0.1, (32, 16)) for name in "abc"}
size = 16 if "half-batch" in changes else 32


def shown():
    return {name: value.copy() for name, value in weights.items()} if "copies" in changes else weights


def train(step, rows):
    x, y = inputs[rows], targets[rows]
    if "dropout" in changes and not trial.checking and not ("dropout-ends" in changes and step > 32):
        x = x * (noise.random(x.shape) > 0.2) / 0.8
    if "extra-draws" in changes and step == 16:
        noise.random(5)
    if "drops-a-tensor" in changes and step == 20:
        del weights["c"]
    for name, weight in weights.items():
        wanted = y[::-1] if "late-labels" in changes and name == "c" and step > 10 else y
        weight -= 0.01 * x.T @ (x @ weight - wanted) / len(x)
    if "reordered" in changes:
        weights["a"] = weights.pop("a")
    if "slow" in changes:
        time.sleep(0.005)


steps = range(10**6 if "endless" in changes else 64)
batches = (np.arange(step * size, (step + 1) * size) % len(inputs) for step in steps)
if "four-at-once" in changes:
    trial.begin(shown)
    for step, rows in enumerate(batches, 1):
        train(step, rows)
        if step % 4 == 0:
            trial.step_done(4)
else:
    keyed = (("key", iter(rows) if "iterators" in changes else rows) for rows in batches)
    for step, (_, rows) in enumerate(trial.steps(keyed, None if "blind" in changes else shown), 1):
        train(step, list(rows))
