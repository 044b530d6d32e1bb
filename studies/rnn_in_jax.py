"""A small recurrent net, trained through `lax.scan`. Its data and weights come from NumPy, so all releases agree."""

import jax
import jax.numpy as jnp
import numpy as np

random = np.random.default_rng(0)
sequences, targets = random.normal(size=(200, 8, 4)).astype("f4"), random.normal(size=(8, 16)).astype("f4")
shapes = {"input": (4, 16), "hidden": (16, 16)}
weights = {name: jnp.asarray(0.2 * random.normal(size=shape), "f4") for name, shape in shapes.items()}


def loss_of(weights, sequences, targets):
    def cell(state, inputs):
        return jnp.tanh(inputs @ weights["input"] + state @ weights["hidden"]), None

    state, _ = jax.lax.scan(cell, jnp.zeros_like(targets), sequences)
    return jnp.mean((state - targets) ** 2)


@jax.jit
def train_step(weights, sequences, targets):
    loss, gradients = jax.value_and_grad(loss_of)(weights, sequences, targets)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients), loss


for _ in range(1500):
    weights, loss = train_step(weights, sequences, targets)
print(f"loss {loss:.4f}")
