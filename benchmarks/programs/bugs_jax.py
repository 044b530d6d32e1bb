"""Trains a ReLU net with Optax's Adam for 4 epochs of 20 steps, with the bug that the argument names."""

import sys
from itertools import pairwise

import jax
import numpy as np
import optax
import synthetic
from jax import numpy as jnp

case = sys.argv[1]
optimizer = optax.adam(2e-3)


def initial_layers(key, widths):
    return [
        {
            "kernel": jax.random.normal(jax.random.fold_in(key, index), shape) / shape[0] ** 0.5,
            "bias": jnp.zeros(shape[1]),
        }
        for index, shape in enumerate(pairwise(widths))
    ]


def predict(params, x, key=None):
    for index, layer in enumerate(params[:-1]):
        x = jax.nn.relu(x @ layer["kernel"] + layer["bias"])
        if key is not None:
            x = x * jax.random.bernoulli(jax.random.fold_in(key, index), 0.8, x.shape) / 0.8
    return x @ params[-1]["kernel"] + params[-1]["bias"]


@jax.jit
def train_step(params, state, x, y, key):
    def loss_of(params):
        return optax.softmax_cross_entropy_with_integer_labels(predict(params, x, key), y).mean()

    loss, gradients = jax.value_and_grad(loss_of)(params)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss


pixels, labels = synthetic.images(1536)
images = synthetic.normalised(pixels).astype(np.float32).reshape(len(pixels), -1)
key, first_key = jax.random.split(jax.random.key(0))
params = initial_layers(first_key, [192, 128, 128, synthetic.CLASSES])
state = optimizer.init(params)
shuffler = np.random.default_rng(1)

for epoch in range(4):
    if case == "adam-count-reset":
        state = optax.tree_utils.tree_set(state, count=jnp.zeros((), jnp.int32))
    for chosen in shuffler.permutation(1280).reshape(-1, 64):
        next_key, step_key = jax.random.split(key)
        if case != "same-dropout-key":
            key = next_key
        params, state, loss = train_step(params, state, images[chosen], labels[chosen], step_key)
    accuracy = (jax.jit(predict)(params, images[1280:]).argmax(1) == labels[1280:]).mean()
    print(f"epoch {epoch + 1}: loss {loss:.4f}, accuracy {accuracy:.3f}")
