"""A small net in NumPy, whose settings plant mistakes and faults."""

import os
import signal
import sys
import time

import numpy as np

from evenbench import trial

get = trial.params.get
random = np.random.default_rng(1)
inputs = random.normal(size=(2048, 20)).astype("float32")
labels = (inputs @ random.normal(size=(20, 4))).argmax(1)
own = np.random.default_rng(get("init_seed", 0))
shapes = {"w1": (20, 32), "b1": (32,), "w2": (32, 4), "b2": (4,)}
weights = {name: own.normal(0, 0.3, shape).astype("float32") for name, shape in shapes.items()}
if get("share_start", True):
    weights = trial.start(weights)
velocity = dict.fromkeys(shapes, 0.0)
size, momentum = get("batch", 16), get("momentum", 0.9)
hoard = []


def forward(x):
    hidden = np.tanh(x @ weights["w1"] + weights["b1"])
    return hidden, hidden @ weights["w2"] + weights["b2"]


def train(x, y, step):
    if get("jitter") and not trial.checking:
        x = x + np.random.default_rng([get("jitter_seed", 0), step]).normal(0, get("jitter"), x.shape).astype("float32")
    hidden, scores = forward(x)
    back = np.exp(scores) / np.exp(scores).sum(1, keepdims=True) - np.eye(4, dtype="float32")[y]
    back = back if get("summed") else back / len(x)
    inner = back @ weights["w2"].T * (1 - hidden**2)
    gradients = {"w1": x.T @ inner, "b1": inner.sum(0), "w2": hidden.T @ back, "b2": back.sum(0)}
    for name, gradient in gradients.items():
        is_frozen = name == get("frozen") and step >= get("from_step", 1) - 1
        if not is_frozen and step >= get("idle_steps", 0):
            gradient = gradient + get("decay", 0) * weights[name]
            gradient = gradient * random.normal(1, get("noise", 0), gradient.shape).astype("float32")
            velocity[name] = momentum * velocity[name] + gradient
            ahead = gradient + momentum * velocity[name] if get("nesterov") else velocity[name]
            weights[name] -= (
                get("lr", float(os.environ.get("NET_LR", 0.05))) * (get("bias_lr", 1) if name[0] == "b" else 1) * ahead
            )


def misbehave(fault):
    if fault == "raise":
        raise ValueError("the shapes do not fit")
    if fault == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "quit":
        os._exit(0)
    if fault == "hang":
        time.sleep(1000)
    if fault == "nan":
        weights["w1"][0, 0] = np.nan
    if fault == "allocate":
        np.empty(2**50, "uint8")
    while fault == "grow":
        hoard.append(np.ones(20_000_000, "uint8"))
        time.sleep(0.02 if len(hoard) < 50 else 1000)
    while fault == "flood":
        sys.stdout.write("x" * 100_000)


def shown():
    if get("layout") == "other":
        return {"layer": {"kernel": weights["w1"].T, "bias": weights["b1"]}, "head": [weights["w2"].T, weights["b2"]]}
    return {name: value for name, value in weights.items() if name != get("hidden_tensor")}


if get("device"):
    trial.describe(device=get("device"))
order = np.array(trial.order(len(inputs), get("order_epoch", 0)))
rows = (order.take(range(step * size, (step + 1) * size), mode="wrap") for step in range(get("steps", 60)))
batches = ((inputs[row], labels[row]) for row in rows)
watched = shown if get("show_weights", True) else None
for step, (x, y) in enumerate(trial.steps(batches, weights=watched, total=get("total"))):
    train(x, y, step)
    time.sleep(get("sleep", 0))
    if step == 5 and trial.job["kind"] == get("fault_in", trial.job["kind"]):
        misbehave(get("fault"))
trial.report(accuracy=(forward(inputs)[1].argmax(1) == labels).mean())
