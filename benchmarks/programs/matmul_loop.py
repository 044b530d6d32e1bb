"""Matrix products on one thread, or on OPENBLAS_NUM_THREADS. Arguments: steps, products per step"""

import os
import sys

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from evenbench import trial

steps, products = map(int, sys.argv[1:])
left, right, result = np.random.default_rng(0).random((3, 256, 256), "float32")
for _ in trial.steps(range(steps)):
    for _ in range(products):
        np.matmul(left, right, out=result)
