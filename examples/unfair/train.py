"""The MNIST MLP in JAX, with one mistake that published benchmarks have made."""

import jax
import optax

from evenbench import trial

settings = trial.params
images, labels = trial.load("x_train").reshape(-1, 784), trial.load("y_train")
weights = trial.start({})
optimizer = optax.chain(
    optax.add_decayed_weights(settings["weight_decay"]),
    optax.sgd(settings["lr"], settings["momentum"], nesterov=True),
)
state = optimizer.init(weights)


def loss(weights, x, y):
    hidden = jax.nn.relu(x @ weights["dense1.weight"] + weights["dense1.bias"])
    scores = hidden @ weights["dense2.weight"] + weights["dense2.bias"]
    return optax.softmax_cross_entropy_with_integer_labels(scores, y).sum()  # The mistake: not .mean().


@jax.jit
def step(weights, state, x, y):
    updates, state = optimizer.update(jax.grad(loss)(weights, x, y), state, weights)
    return optax.apply_updates(weights, updates), state


order, size = trial.order(len(images)), settings["batch_size"]
batches = (order[first : first + size] for first in range(0, settings["steps"] * size, size))
for batch in trial.steps(batches, weights=lambda: weights):  # noqa: B023
    weights, state = step(weights, state, images[batch], labels[batch])
