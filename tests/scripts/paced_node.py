"""Each step waits, a fifth longer on the Slurm node that `slower` names."""

import os
import time

from evenbench import trial

for _ in trial.steps(range(12)):
    time.sleep(0.06 if os.environ["SLURMD_NODENAME"] == trial.params["slower"] else 0.05)
