"""Runs a small net on 128 rows with JAX. It knows nothing of evenbench."""

import argparse

import jax
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=32)
parser.add_argument("--activation", default="gelu")
args = parser.parse_args()

dice = np.random.default_rng(0)
inputs = dice.normal(size=(128, 8)).astype("float32")
weights = [jax.numpy.asarray(dice.normal(size=shape), "float32") for shape in ((8, 12), (12, 3))]


@jax.jit
def predict(weights, x):
    return getattr(jax.nn, args.activation)(x @ weights[0]) @ weights[1]


for first in range(0, len(inputs), args.batch):
    print(predict(weights, inputs[first : first + args.batch]).sum())
