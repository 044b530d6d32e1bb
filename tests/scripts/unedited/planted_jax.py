"""A plain JAX loop. Its argument makes the backward pass dearer, or has something compiled at every step."""

import sys

import jax
import jax.numpy as jnp

planted = sys.argv[1]
inputs = jax.random.normal(jax.random.key(0), (128, 128))
weights = {"w": jnp.eye(128)}


@jax.custom_vjp
def marked(values):
    return values


def dear_gradient(_, gradient):
    spare = gradient
    for _ in range(40 if planted == "backward" else 0):
        spare = jnp.tanh(spare @ inputs)
    return (gradient + 0 * spare,)


marked.defvjp(lambda values: (values, None), dear_gradient)


@jax.jit
def train_step(weights, inputs):
    loss, gradients = jax.value_and_grad(lambda weights: jnp.mean(marked(inputs @ weights["w"]) ** 2))(weights)
    return jax.tree.map(lambda weight, gradient: weight - 0.01 * gradient, weights, gradients), loss


for _ in range(100):
    weights, loss = train_step(weights, inputs)
    if planted == "recompiles":
        jax.jit(lambda value: value + 1)(loss)
