"""Matrix products on one thread."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from asked_steps import steps

left, right, result = np.random.default_rng(0).random((3, 256, 256), "float32")
for _ in steps(range(300)):
    for _ in range(10):
        np.matmul(left, right, out=result)
