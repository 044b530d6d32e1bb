"""Trains in steps of about 5 ms. Arguments: the framework, and `joined` to loop through `trial.steps`."""

import sys

import numpy as np

STEPS, BATCH, WIDTH, LAYERS = 700, 128, 256, 8
framework = sys.argv[1]
random = np.random.default_rng(0)
inputs = random.normal(size=(20, BATCH, WIDTH)).astype("float32")
targets = np.tanh(inputs[..., ::-1]).copy()
steps = range(STEPS)
is_joined = "joined" in sys.argv
if is_joined:
    from evenbench import trial

    steps = trial.steps(steps)

if framework == "torch":
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(*(module for _ in range(LAYERS) for module in (nn.Linear(WIDTH, WIDTH), nn.Tanh())))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    x, y = torch.from_numpy(inputs), torch.from_numpy(targets)
    for step in steps:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[step % 20]), y[step % 20]).backward()
        optimizer.step()
else:
    import jax
    import optax

    weights = [
        {"kernel": jax.numpy.asarray(random.normal(0, 0.06, (WIDTH, WIDTH)), "float32"), "bias": jax.numpy.zeros(WIDTH)}
        for _ in range(LAYERS)
    ]
    adam = optax.adamw(1e-3)
    state = adam.init(weights)

    def loss_of(weights, x, y):
        for layer in weights:
            x = jax.numpy.tanh(x @ layer["kernel"] + layer["bias"])
        return optax.squared_error(x, y).mean()

    @jax.jit
    def train(weights, state, x, y):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x, y)
        updates, state = adam.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    for step in steps:
        weights, state, loss = train(weights, state, inputs[step % 20], targets[step % 20])
