"""Runs this package's own workload."""

import itertools

import numpy as np

from evenbench import trial

spec, x, y = trial.job["spec"], trial.load("x"), trial.load("y")
slopes = np.zeros(x.shape[1], np.float32)
# A timing trial goes on until the harness ends it.
steps = itertools.count() if trial.job["kind"] == "timing" else range(spec["steps"])
for _ in trial.steps(steps, weights=lambda: {"slopes": slopes}):
    slopes[:] -= spec["lr"] * (x @ slopes - y) @ x / len(x)
