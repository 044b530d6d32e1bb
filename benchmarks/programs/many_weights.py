"""Moves many weights cheaply. Arguments: tensors, values in each, steps, and a factor on its rounding errors."""

import sys

import numpy as np

from evenbench import trial

tensors, size, steps, rounding = map(int, sys.argv[1:])
flat = np.random.default_rng(0).random(tensors * size, dtype="float32")
weights = {f"layer{index}": flat[index * size : (index + 1) * size] for index in range(tensors)}
for _ in trial.steps(np.ones((steps, 4, 2), "float32"), weights=lambda: weights):
    flat *= np.float32(1 - 1e-3 + rounding * 2.0**-24)
