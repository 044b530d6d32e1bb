"""Runs on its own too: python train_flax.py"""

from functools import partial

import jax
import numpy as np
import optax
from flax import linen as nn
from spirals import CLASSES, TEST, TRAIN

from evenbench import trial

settings = {"epochs": 4, "batch_size": 128, "lr": 1e-3, "dropout": 0.2} | trial.params


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, training=False):
        # Flax's GELU is the tanh approximation unless told otherwise, and PyTorch's is exact.
        x = nn.gelu(nn.Dense(256)(x), approximate=False)
        x = nn.gelu(nn.Dense(256)(x), approximate=False)
        x = nn.Dropout(settings["dropout"], deterministic=trial.checking or not training)(x)
        return nn.Dense(CLASSES)(x)


model, key = Net(), jax.random.key(trial.seed)
params = trial.start(jax.jit(model.init)(key, TRAIN[0][:1])["params"])
if "first.weight" in params:  # The PyTorch script is the baseline, and these are its arrays.
    params = {
        f"Dense_{index}": {"kernel": params[f"{name}.weight"].T, "bias": params[f"{name}.bias"]}
        for index, name in enumerate(["first", "second", "scores"])
    }
optimizer = optax.adam(settings["lr"])
state = optimizer.init(params)


@partial(jax.jit, donate_argnums=(0, 1))
def step(params, state, key, x, y):
    key, dropout_key = jax.random.split(key)

    def loss(params):
        scores = model.apply({"params": params}, x, training=True, rngs={"dropout": dropout_key})
        return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()

    updates, state = optimizer.update(jax.grad(loss)(params), state)
    return optax.apply_updates(params, updates), state, key


def current_params():
    return params


points, labels = TRAIN
for epoch in range(settings["epochs"]):
    order = np.array(trial.order(len(points), epoch))
    starts = range(settings["batch_size"], len(order), settings["batch_size"])
    loader = ((points[rows], labels[rows]) for rows in np.split(order, starts))
    for x, y in trial.steps(loader, weights=current_params):
        params, state, key = step(params, state, key, x, y)

accuracy = (model.apply({"params": params}, TEST[0]).argmax(1) == TEST[1]).mean()
print(f"accuracy {accuracy:.4f}")
trial.report(accuracy=accuracy)
