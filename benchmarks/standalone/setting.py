"""The data and settings of the stand-alone scripts. Their arguments: workload, variant"""

import itertools
import sys

import numpy as np

from evenbench import trial

LENET, VARIANT = sys.argv[1] == "mnist-lenet", sys.argv[2].split("+")
LR, DECAY, MOMENTUM = (trial.params[key] for key in ("lr", "weight_decay", "momentum"))
START = trial.start({})
IMAGES, LABELS = trial.load("x_train"), trial.load("y_train")
INPUTS = IMAGES if LENET else IMAGES.reshape(-1, 784)
#: Groups of ten batches of sample indices.
GROUPS = np.array(trial.order(len(IMAGES))).reshape(-1, 10, trial.params["batch_size"])


def groups(**waiting):
    return trial.steps(itertools.cycle(GROUPS), **waiting)
