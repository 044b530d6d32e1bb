"""Has room for a batch of 10."""

import time

from evenbench import trial

if trial.params["batch_size"] > trial.params.get("room", 10):
    raise MemoryError
for _ in trial.steps(range(8)):
    time.sleep(0.002)
