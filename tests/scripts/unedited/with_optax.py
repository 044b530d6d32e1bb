"""Trains a small net for 24 updates with JAX, in one of the many ways to write that. It knows nothing of evenbench."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

STEPS, BATCH = 24, 16
parser = argparse.ArgumentParser()
parser.add_argument("--style", default="jit")
parser.add_argument("--rate", type=float, default=0.1)
parser.add_argument("--dtype", default="float32")
parser.add_argument("--momentum", type=float, default=0.9)
parser.add_argument("--stuck-from", type=int, default=STEPS, help="the batch that is used again and again")
args = parser.parse_args()

dice = np.random.default_rng(0)
inputs = dice.normal(size=(STEPS, BATCH, 8)).astype("float32")
targets = np.tanh(inputs[..., :3] - inputs[..., 3:6])
batches = [(inputs[min(step, args.stuck_from)], targets[min(step, args.stuck_from)]) for step in range(STEPS)]
params = {
    "hidden": {"w": jnp.asarray(dice.normal(size=(8, 16)) / 3, "float32"), "b": jnp.zeros(16)},
    "out": {"w": jnp.asarray(dice.normal(size=(16, 3)) / 4, "float32"), "b": jnp.zeros(3)},
}
optimizer = optax.sgd(args.rate, momentum=args.momentum)
if args.style == "accumulate":
    optimizer = optax.MultiSteps(optimizer, 2)
    batches = [(x[half], y[half]) for x, y in batches for half in (slice(BATCH // 2), slice(BATCH // 2, None))]
state = optimizer.init(params)


def loss_of(params, x, y):
    params, x = jax.tree.map(lambda array: jnp.asarray(array, args.dtype), (params, x))
    hidden = jnp.tanh(x @ params["hidden"]["w"] + params["hidden"]["b"])
    return jnp.mean((hidden @ params["out"]["w"] + params["out"]["b"] - y) ** 2)


def update(params, state, gradients):
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state


def step(params, state, x, y, axis=None):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, y)
    if axis:
        gradients = jax.lax.pmean(gradients, axis)
    return *update(params, state, gradients), loss


@jax.jit
def four_steps(params, state, xs, ys):
    def body(carry, batch):
        *carry, loss = step(*carry, *batch)
        return tuple(carry), loss

    return jax.lax.scan(body, (params, state), (xs, ys))


@jax.jit
def step_by_hand(velocity, params, x, y):
    velocity = jax.tree.map(lambda v, g: args.momentum * v + g, velocity, jax.grad(loss_of)(params, x, y))
    return velocity, jax.tree.map(lambda w, v: w - args.rate * v, params, velocity)


gradient = jax.jit(jax.value_and_grad(loss_of))
evaluate = jax.jit(loss_of)
velocity = jax.tree.map(jnp.zeros_like, params)
if args.style == "scan":
    for first in range(0, STEPS, 4):
        (params, state), _ = four_steps(params, state, inputs[first : first + 4], targets[first : first + 4])
elif args.style == "pmap":
    mapped = jax.pmap(functools.partial(step, axis="devices"), "devices")
    params, state = jax.tree.map(lambda array: array[None], (params, state))
    for x, y in batches:
        params, state, _ = mapped(params, state, x[None], y[None])
    params = jax.tree.map(lambda array: array[0], params)
elif args.style == "by-hand":
    for x, y in batches:
        velocity, params = step_by_hand(velocity, params, x, y)
elif args.style == "split":
    compiled_update = jax.jit(update)
    for x, y in batches:
        params, state = compiled_update(params, state, gradient(params, x, y)[1])
elif args.style == "tree-map":
    for x, y in batches:
        params = jax.tree.map(lambda w, g: w - args.rate * g, params, gradient(params, x, y)[1])
elif args.style == "unseen":
    for x, y in batches:
        gradients = gradient(params, x, y)[1]
        params = {a: {b: w - args.rate * gradients[a][b] for b, w in layer.items()} for a, layer in params.items()}
else:
    function = step if args.style == "eager" else jax.jit(step, donate_argnums=(0, 1) if args.style == "donate" else ())
    if args.style == "ahead":
        function = function.lower(params, state, *batches[0]).compile()
    if args.style == "warm-up":
        function(params, state, *batches[0])
    for number, (x, y) in enumerate(batches):
        params, state, _ = function(params, state, x, y)
        if number % 10 == 9:
            print(evaluate(params, inputs[0], targets[0]))
print("final", evaluate(params, inputs[0], targets[0]))
