"""A softmax classifier in NumPy that seeds itself and reports its figures, with switches for the check by quality."""

import numpy as np

from evenbench import trial

settings = {"lr": 0.5, "seed": 0, "percent": False, "key": "accuracy", "spoil": 0.0, "fragile": False} | trial.params
# This generator keeps its seed in every trial, as a data set on disk would.
data = np.random.Generator(np.random.PCG64(0))
x = data.normal(size=(3000, 16))
y = (x @ data.normal(size=(16, 4))).argmax(1)
random = np.random.default_rng(settings["seed"])
weights = {"w": 0.1 * random.normal(size=(16, 4))}
if settings["fragile"] and trial.job["kind"] == "seed":
    raise SystemExit("this seed is no good")


def probabilities(inputs):
    scores = np.exp(inputs @ weights["w"])
    return scores / scores.sum(1, keepdims=True)


batches = ((x[rows], y[rows]) for rows in random.integers(0, 2000, size=(80, 32)))
for inputs, labels in trial.steps(batches, weights=lambda: weights):
    errors = probabilities(inputs) - np.eye(4)[labels]
    weights["w"] -= settings["lr"] * inputs.T @ errors / len(labels)

found = probabilities(x[2000:] + settings["spoil"] * data.normal(size=(1000, 16)))
accuracy = (found.argmax(1) == y[2000:]).mean() * (100 if settings["percent"] else 1)
trial.report(**{settings["key"]: accuracy}, val_loss=-np.log(found[np.arange(1000), y[2000:]]).mean())
