"""Prints the worst gap between a framework's word2vec step and the summed loss's slopes, taken in float64."""

import sys
from importlib import import_module

import numpy as np

framework, runner = import_module(sys.argv[1]), import_module(f"evenbench.runners.{sys.argv[1]}.words")
random = np.random.default_rng(0)
tables = random.normal(size=(2, 7, 4))
inputs, targets = random.integers(7, size=(20, 2)), random.integers(7, size=(20, 3))
weights, signs = np.full((20, 2), 0.5), random.integers(-1, 2, size=(20, 3))


def loss(vectors, outputs):
    scores = np.einsum("nd,ntd->nt", vectors[inputs].mean(axis=1), outputs[targets])
    return (abs(signs) * np.logaddexp(0, -signs * scores)).sum()


nudges = 1e-6 * np.eye(tables.size).reshape(-1, *tables.shape)
slopes = np.reshape([(loss(*(tables + nudge)) - loss(*(tables - nudge))) / 2e-6 for nudge in nudges], tables.shape)
slopes[0] *= 2  # Each of CBOW's two inputs gets the whole gradient, not its half.

make = framework.tensor if sys.argv[1] == "torch" else framework.Variable
state = [make(table.astype("float32")) for table in tables]
batch = inputs.astype("int32"), weights.astype("float32"), targets.astype("int32"), signs.astype("float32")
runner.step(*state, *map(make, batch), 0.1)
print(abs(np.array([table.numpy() for table in state]) - (tables - 0.1 * slopes)).max())
