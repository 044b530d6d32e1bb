"""Steps that cost next to nothing, with weights for the check. Argument: steps"""

import sys
import time

import numpy as np

from evenbench import trial

weights = trial.start({"w": np.random.default_rng().normal(size=100).astype("float32")})
for _ in trial.steps(range(int(sys.argv[1])), weights=lambda: weights):
    weights["w"] -= 0.1 * np.tanh(weights["w"])
    time.sleep(0.005)
