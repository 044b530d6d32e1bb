"""Trains a small classifier for 20 updates with Flax's linen or NNX. It knows nothing of evenbench."""

import argparse

import jax
import numpy as np
import optax
from flax import linen, nnx
from flax.training.train_state import TrainState

STEPS = 20
parser = argparse.ArgumentParser()
parser.add_argument("api", choices=["linen", "nnx"])
parser.add_argument("--rate", type=float, default=0.01)
parser.add_argument("--dropout", type=float, default=0.2)
parser.add_argument("--dropout-seed", type=int, default=1)
parser.add_argument("--eval-from", type=int, default=STEPS, help="the updates after which dropout stays off")
parser.add_argument("--eager", action="store_true")
args = parser.parse_args()

inputs = np.random.default_rng(0).normal(size=(STEPS, 16, 8)).astype("float32")
labels = inputs[..., :3].argmax(axis=-1)
adam = optax.adamw(args.rate)


def figures(logits, y):
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), (logits.argmax(-1) == y).mean()


class Net(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(use_running_average=False)(linen.gelu(linen.Dense(12)(x)))
        return linen.Dense(3)(linen.Dropout(args.dropout)(x, deterministic=not train))


def linen_step(state, statistics, key, x, y, train):
    def loss_of(params):
        variables = {"params": params, **statistics}
        logits, changed = state.apply_fn(variables, x, train, rngs={"dropout": key}, mutable=["batch_stats"])
        loss, accuracy = figures(logits, y)
        return loss, (accuracy, changed)

    (loss, (accuracy, statistics)), gradients = jax.value_and_grad(loss_of, has_aux=True)(state.params)
    return state.apply_gradients(grads=gradients), statistics, accuracy, loss


class Model(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(8, 12, rngs=rngs)
        self.norm = nnx.BatchNorm(12, rngs=rngs)
        self.dropout = nnx.Dropout(args.dropout, rngs=nnx.Rngs(dropout=args.dropout_seed))
        self.out = nnx.Linear(12, 3, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(self.norm(nnx.gelu(self.hidden(x)))))


def nnx_step(model, optimizer, x, y):
    (loss, _), gradients = nnx.value_and_grad(lambda model: figures(model(x), y), has_aux=True)(model)
    optimizer.update(model, gradients)
    return loss


if args.api == "linen":
    statistics = Net().init(jax.random.key(0), inputs[0], False)
    state = TrainState.create(apply_fn=Net().apply, params=statistics.pop("params"), tx=adam)
    step = linen_step if args.eager else jax.jit(linen_step, static_argnames="train")
    keys = jax.random.split(jax.random.key(args.dropout_seed), STEPS)
    for number, (key, x, y) in enumerate(zip(keys, inputs, labels, strict=True)):
        state, statistics, _, loss = step(state, statistics, key, x, y, number < args.eval_from)
else:
    model = Model(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
    step = nnx_step if args.eager else nnx.jit(nnx_step)
    for number, (x, y) in enumerate(zip(inputs, labels, strict=True)):
        if number == args.eval_from:
            model.dropout.eval()
        loss = step(model, optimizer, x, y)
print("final", loss)
