"""Trains a declared net in float64 NumPy, with gradients derived by hand. It shares no code with the runners."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evenbench import trial


def windows(x, size, stride):
    """As (sample, row, column, channel, window row, window column)."""
    return sliding_window_view(x, (size, size), axis=(1, 2))[:, ::stride, ::stride]


def scatter(per_window, shape, stride):
    total = np.zeros(shape)
    _, rows, columns, _, size, _ = per_window.shape
    for i, j in np.ndindex(size, size):
        total[:, i : i + stride * rows : stride, j : j + stride * columns : stride] += per_window[..., i, j]
    return total


def dense(x, w, b):
    flat = x.reshape(len(x), -1)
    return flat @ w + b, lambda g: ((g @ w.T).reshape(x.shape), flat.T @ g, g.sum(0))


def conv(x, w, b, stride):
    patches = windows(x, len(w), stride)

    def back(g):
        to_input = scatter(np.einsum("nhwo,ijco->nhwcij", g, w, optimize=True), x.shape, stride)
        return to_input, np.einsum("nhwcij,nhwo->ijco", patches, g, optimize=True), g.sum((0, 1, 2))

    return np.einsum("nhwcij,ijco->nhwo", patches, w, optimize=True) + b, back


def maxpool(x, size, stride):
    patches = windows(x, size, stride)
    cells = patches.reshape(*patches.shape[:4], -1)
    chosen = np.eye(size * size)[cells.argmax(-1)].reshape(patches.shape)
    return cells.max(-1), lambda g: (scatter(chosen * g[..., None, None], x.shape, stride),)


def activation(x, kind):
    y = {"relu": np.maximum(x, 0), "tanh": np.tanh(x), "sigmoid": 1 / (1 + np.exp(-x))}[kind]
    return y, lambda g: (g * {"relu": x > 0, "tanh": 1 - y * y, "sigmoid": y * (1 - y)}[kind],)


def forward(layers, weights, x):
    tape, counts = [], {"dense": 0, "conv": 0}
    for layer in layers:
        kind, names = layer if isinstance(layer, str) else next(iter(layer)), []
        if kind in counts:
            counts[kind] += 1
            names = [f"{kind}{counts[kind]}.weight", f"{kind}{counts[kind]}.bias"]
        if kind == "dense":
            x, back = dense(x, *map(weights.get, names))
        elif kind == "conv":
            x, back = conv(x, *map(weights.get, names), layer.get("stride", 1))
        elif kind == "maxpool":
            x, back = maxpool(x, layer["maxpool"], layer.get("stride", layer["maxpool"]))
        else:
            x, back = activation(x, kind)
        tape.append((names, back))
    return x, tape


def loss_and_gradients(layers, weights, x, labels):
    scores, tape = forward(layers, weights, x)
    shares = np.exp(scores - scores.max(1, keepdims=True))
    shares /= shares.sum(1, keepdims=True)
    wanted = np.eye(scores.shape[1])[labels]
    upstream, gradients = (shares - wanted) / len(x), {}
    for names, back in reversed(tape):
        upstream, *own = back(upstream)
        gradients |= zip(names, own, strict=True)
    return -np.log((shares * wanted).sum(1)).mean(), gradients


def main():
    settings = trial.params
    layers, size, momentum = settings["layers"], settings["batch_size"], settings["momentum"]
    weights = {name: value.astype("float64") for name, value in trial.start({}).items()}
    velocity = dict.fromkeys(weights, 0.0)
    inputs, labels = trial.load("x_train", mmap=True), trial.load("y_train")
    per_epoch = len(inputs) // size
    orders = [trial.order(len(inputs), epoch) for epoch in range(settings["steps"] // per_epoch + 1)]

    def predict():
        parts = np.array_split(trial.load("x_test").astype("float64"), 50)
        return np.concatenate([forward(layers, weights, part)[0] for part in parts])

    for step in trial.steps(range(settings["steps"]), weights=lambda: weights, predict=predict):
        rows = orders[step // per_epoch][step % per_epoch * size :][:size]
        gradients = loss_and_gradients(layers, weights, inputs[rows].astype("float64"), labels[rows])[1]
        for name, gradient in gradients.items():
            gradient = gradient + settings["weight_decay"] * weights[name]
            velocity[name] = momentum * velocity[name] + gradient
            ahead = gradient + momentum * velocity[name] if settings["nesterov"] else velocity[name]
            weights[name] = weights[name] - settings["lr"] * ahead
    trial.finish()


if __name__ == "__main__":
    main()
