"""Trains a GELU net with Optax's AdamW for 4 epochs of 20 steps, rewritten in the way that the argument names."""

import sys
from itertools import pairwise

import jax
import numpy as np
import optax
import synthetic
from jax import numpy as jnp

case = sys.argv[1]
compute_type = jnp.bfloat16 if case == "bf16" else jnp.float32
optimizer = optax.adamw(optax.warmup_cosine_decay_schedule(3e-4, 3e-3, 10, 80), weight_decay=0.05)
if case == "multi-steps":
    optimizer = optax.MultiSteps(optimizer, every_k_schedule=2)
elif case == "flattened-optimiser":
    optimizer = optax.flatten(optimizer)


def initial_layers(key, widths):
    return [
        {
            "kernel": jax.random.normal(jax.random.fold_in(key, index), shape) / shape[0] ** 0.5,
            "bias": jnp.zeros(shape[1]),
        }
        for index, shape in enumerate(pairwise(widths))
    ]


def hidden_layer(layer, x):
    return jax.nn.gelu(x @ layer["kernel"] + layer["bias"])


def predict(params, x, key=None):
    params, x = jax.tree.map(lambda array: array.astype(compute_type), (params, x))
    apply_layer = jax.checkpoint(hidden_layer) if case == "remat" else hidden_layer
    for index, layer in enumerate(params[:-1]):
        x = apply_layer(layer, x)
        if key is not None:
            x = x * jax.random.bernoulli(jax.random.fold_in(key, index), 0.8, x.shape) / 0.8
    return (x @ params[-1]["kernel"] + params[-1]["bias"]).astype(jnp.float32)


@jax.value_and_grad
def loss_and_gradients(params, x, y, key):
    return optax.softmax_cross_entropy_with_integer_labels(predict(params, x, key), y).mean()


def update(params, state, gradients):
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state


def train_step(params, state, x, y, key):
    loss, gradients = loss_and_gradients(params, x, y, key)
    return *update(params, state, gradients), loss


@jax.jit
def train_epoch(params, state, batches):
    def scanned_step(carried, batch):
        params, state, loss = train_step(*carried, *batch)
        return (params, state), loss

    (params, state), losses = jax.lax.scan(scanned_step, (params, state), batches)
    return params, state, losses[-1]


if case == "two-compiled-functions":
    loss_and_gradients, update = jax.jit(loss_and_gradients), jax.jit(update)
else:
    train_step = jax.jit(train_step, donate_argnums=(0, 1) if case == "donation" else ())

pixels, labels = synthetic.images(1536)
images = synthetic.normalised(pixels).astype(np.float32).reshape(len(pixels), -1)
if case == "data-on-the-device":
    images, labels = jax.device_put((images, labels))
key, first_key = jax.random.split(jax.random.key(0))
params = initial_layers(first_key, [192, 128, 128, synthetic.CLASSES])
state = optimizer.init(params)
shuffler = np.random.default_rng(1)

for epoch in range(4):
    order = shuffler.permutation(1280).reshape(-1, 32 if case == "multi-steps" else 64)
    keys = jax.random.split(jax.random.fold_in(key, epoch), len(order))
    if case == "scanned-epoch":
        params, state, loss = train_epoch(params, state, (images[order], labels[order], keys))
    else:
        for chosen, step_key in zip(order, keys, strict=True):
            params, state, loss = train_step(params, state, images[chosen], labels[chosen], step_key)
    accuracy = (jax.jit(predict)(params, images[1280:]).argmax(1) == labels[1280:]).mean()
    print(f"epoch {epoch + 1}: loss {loss:.4f}, accuracy {accuracy:.3f}")
