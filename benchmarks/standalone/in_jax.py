from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from setting import DECAY, INPUTS, LABELS, LENET, LR, MOMENTUM, START, VARIANT, groups


def conv_and_pool(x, kernel, bias):
    x = lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")) + bias
    if "reshape_pool" in VARIANT:  # Shares a tie's gradient out, which is not quite the same work.
        return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max((2, 4))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def loss_of(w, x, y):
    if LENET:
        x = conv_and_pool(x, w["conv1.weight"], w["conv1.bias"])
        x = conv_and_pool(x, w["conv2.weight"], w["conv2.bias"]).reshape(len(x), -1)
    scores = jax.nn.relu(x @ w["dense1.weight"] + w["dense1.bias"]) @ w["dense2.weight"] + w["dense2.bias"]
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), y[:, None], 1).mean()


def step(state, inputs, labels, rows):
    w, velocity = state
    gradients = jax.tree.map(lambda g, w: g + DECAY * w, jax.grad(loss_of)(w, inputs[rows], labels[rows]), w)
    velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
    return jax.tree.map(lambda w, g, v: w - LR * (g + MOMENTUM * v), w, gradients, velocity), velocity


@partial(jax.jit, donate_argnums=0)
def scanned(state, inputs, labels, group):
    return lax.scan(lambda state, rows: (step(state, inputs, labels, rows), None), state, group)[0]


def wait():
    jax.block_until_ready(state)


single = jax.jit(step, donate_argnums=0)
state = jax.tree.map(jnp.array, START), jax.tree.map(jnp.zeros_like, START)
data = jnp.array(INPUTS), jnp.array(LABELS)
for group in groups(sync=wait):
    if "scan" in VARIANT:
        state = scanned(state, *data, group)
    else:
        for rows in group:
            state = single(state, *data, rows)
