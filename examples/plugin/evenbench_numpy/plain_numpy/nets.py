"""Trains a built-in net, such as mnist-mlp, if it has only dense layers and ReLUs."""

import sys

import numpy as np

from evenbench import trial
from evenbench.runners.net_job import NetJob

job = NetJob()
layers = [layer for layer in job.layers if layer["kind"] != "flatten"]
if others := {layer["kind"] for layer in layers} - {"dense", "relu"}:
    sys.exit(f"numpy has no {', '.join(sorted(others))} layer. Use dense and relu, or another contender.")
weights = job.initial_weights()
velocities = {name: np.zeros_like(array) for name, array in weights.items()}


def forward(batch):
    """Return every layer's input, and then the scores."""
    values = [batch.reshape(len(batch), -1)]
    for layer in layers:
        x, name = values[-1], layer["name"]
        values.append(x.clip(0) if layer["kind"] == "relu" else x @ weights[f"{name}.weight"] + weights[f"{name}.bias"])
    return values


def gradients(batch, labels):
    *inputs, scores = forward(batch)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    slope = odds / odds.sum(axis=1, keepdims=True)
    slope[np.arange(len(labels)), labels] -= 1
    slope /= len(labels)
    found = {}
    for layer, x in reversed(list(zip(layers, inputs, strict=True))):
        if layer["kind"] == "relu":
            slope = slope * (x > 0)
        else:
            found[f"{layer['name']}.weight"], found[f"{layer['name']}.bias"] = x.T @ slope, slope.sum(axis=0)
            slope = slope @ weights[f"{layer['name']}.weight"].T if layer is not layers[0] else None
    return found


def predict():
    return job.test_scores(lambda batch: forward(batch)[-1])


x_train, y_train, indices = trial.load("x_train"), trial.load("y_train"), job.batch_indices()
for step in trial.steps(job.step_numbers(), weights=lambda: weights, predict=predict):
    rows = indices[step % len(indices)]
    for name, gradient in gradients(x_train[rows], y_train[rows]).items():
        gradient += job.l2 * weights[name]
        velocity = velocities[name] = job.momentum * velocities[name] + gradient
        weights[name] -= job.lr * (gradient + job.momentum * velocity if job.nesterov else velocity)
