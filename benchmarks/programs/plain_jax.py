"""A small training script, into which `planted_slowdowns.py` makes its edits."""

import jax
import jax.numpy as jnp

keys = jax.random.split(jax.random.key(0), 4)
features, targets = jax.random.normal(keys[0], (256, 512)), jax.random.normal(keys[1], (256, 10))
weights = {"first": 0.04 * jax.random.normal(keys[2], (512, 512)), "last": 0.04 * jax.random.normal(keys[3], (512, 10))}


def loss_of(weights, x, y):
    return jnp.mean((jax.nn.relu(x @ weights["first"]) @ weights["last"] - y) ** 2)


@jax.jit
def train_step(weights, x, y):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x, y)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients), loss


for step in range(300):
    weights, loss = train_step(weights, features, targets)
    if step % 100 == 99:
        print(float(loss))
