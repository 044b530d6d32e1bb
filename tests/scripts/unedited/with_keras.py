"""Trains a small net for 3 epochs of 6 updates with Keras, or only predicts. It knows nothing of evenbench."""

import argparse
import importlib

import numpy as np

EPOCHS, BATCH = 3, 16
parser = argparse.ArgumentParser()
parser.add_argument("--package", default="keras")
parser.add_argument("--style", default="fit")
parser.add_argument("--rate", type=float, default=0.1)
parser.add_argument("--dropout", type=float, default=0.0)
parser.add_argument("--noise", type=float, default=0.0)
parser.add_argument("--shuffle", action="store_true")
parser.add_argument("--unbuilt", action="store_true", help="leave the weights to be made in the first step")
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--per-call", type=int, default=1)
parser.add_argument("--policy", default="float32")
parser.add_argument("--activation", default="tanh")
parser.add_argument("--drop-rate-at", type=int, help="the epoch from which the learning rate is a tenth")
args = parser.parse_args()
keras = importlib.import_module(args.package)

inputs = np.random.default_rng(0).normal(size=(8 * BATCH, 8)).astype("float32")
targets = np.tanh(inputs[:, :3] - inputs[:, 3:6])
keras.mixed_precision.set_global_policy(args.policy)
model = keras.Sequential(
    [
        *([] if args.unbuilt else [keras.Input((8,))]),
        *([keras.layers.GaussianNoise(args.noise)] if args.noise else []),
        keras.layers.Dense(12, activation=args.activation),
        keras.layers.Dropout(args.dropout),
        keras.layers.Dense(3, dtype="float32"),
    ]
)
accumulation = {"gradient_accumulation_steps": args.accumulate} if args.accumulate > 1 else {}
optimizer = keras.optimizers.SGD(args.rate, momentum=0.5, **accumulation)
mean_squared_error = keras.losses.MeanSquaredError()


def tape_step(x, y):
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = mean_squared_error(y, model(x, training=True))
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True))
    return loss


def torch_step(x, y):
    import torch

    model.zero_grad()
    mean_squared_error(y, model(x, training=True)).backward()
    with torch.no_grad():
        optimizer.apply([weight.value.grad for weight in model.trainable_weights], model.trainable_weights)


def rate_of(epoch, _):
    return args.rate / 10 if args.drop_rate_at is not None and epoch >= args.drop_rate_at else args.rate


if args.style in ("fit", "on-batch"):
    model.compile(optimizer, mean_squared_error, steps_per_execution=args.per_call)
if args.style == "fit":
    model.fit(
        inputs,
        targets,
        batch_size=BATCH // args.accumulate,
        epochs=EPOCHS,
        validation_split=0.25,
        shuffle=args.shuffle,
        verbose=2,
        callbacks=[keras.callbacks.LearningRateScheduler(rate_of)],
    )
elif args.style not in ("predict", "call"):
    step = {"on-batch": model.train_on_batch, "torch": torch_step}.get(args.style, tape_step)
    if args.style == "function":
        step = importlib.import_module("tensorflow").function(step)
    for _ in range(EPOCHS):
        for first in range(0, 6 * BATCH, BATCH):
            step(inputs[first : first + BATCH], targets[first : first + BATCH])
predicted = model(inputs) if args.style == "call" else model.predict(inputs, verbose=0)
print("final", float(mean_squared_error(targets, predicted)))
