"""Matrix products on one thread, or on OPENBLAS_NUM_THREADS. Arguments: steps, products per step"""

import os
import sys
import time

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from evenbench import trial

steps, products = map(int, sys.argv[1:])
left, right, result = np.random.default_rng(0).random((3, 256, 256), "float32")
ends = []
for _ in trial.steps(range(steps)):
    for _ in range(products):
        np.matmul(left, right, out=result)
    ends.append(time.perf_counter())
print((ends[-1] - ends[10]) / (steps - 11))  # Its own steady step time.
