"""Trains all but a net's first layer with Optax for 5 epochs of 16 steps, with the bug that the argument names."""

import sys

import jax
import numpy as np
import optax
import synthetic
from jax import numpy as jnp

case = sys.argv[1]
LOSS_SCALE = 128.0
SHAPES = {"features": (192, 160), "hidden": (160, 64), "head": (64, synthetic.CLASSES)}

unscale, decay = optax.scale(1 / LOSS_SCALE), optax.add_decayed_weights(5e-4)
prepare = optax.chain(decay, unscale) if case == "decayed-while-scaled" else optax.chain(unscale, decay)
sgd = optax.sgd(0.05, momentum=0.9)
trained = {name: name != "features" for name in SHAPES}
if case == "mask-passes-gradients":
    descend = optax.masked(sgd, trained)
else:
    descend = optax.multi_transform({True: sgd, False: optax.set_to_zero()}, trained)
optimizer = optax.chain(prepare, descend)


def predict(params, x, key=None):
    x = jax.nn.gelu(jnp.tanh(x @ params["features"]) @ params["hidden"])
    if key is not None:
        x = jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)
    return x @ params["head"]


@jax.jit
def train_step(params, state, x, y, key):
    def scaled_loss(params):
        return LOSS_SCALE * optax.softmax_cross_entropy_with_integer_labels(predict(params, x, key), y).mean()

    loss, gradients = jax.value_and_grad(scaled_loss)(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state, loss / LOSS_SCALE


pixels, labels = synthetic.images(1280)
images = synthetic.normalised(pixels).astype(np.float32).reshape(len(pixels), -1)
random = np.random.default_rng(2)
params = {name: jnp.asarray(random.normal(0, shape[0] ** -0.5, shape), jnp.float32) for name, shape in SHAPES.items()}
state = optimizer.init(params)
key = jax.random.key(0)

for epoch in range(5):
    for chosen in random.permutation(1024).reshape(-1, 64):
        key, step_key = jax.random.split(key)
        contrast = random.uniform(0.8, 1.2, (len(chosen), 1)).astype(np.float32)
        params, state, loss = train_step(params, state, contrast * images[chosen], labels[chosen], step_key)
    accuracy = (jax.jit(predict)(params, images[1024:]).argmax(1) == labels[1024:]).mean()
    print(f"epoch {epoch + 1}: loss {loss:.4f}, accuracy {accuracy:.3f}")
