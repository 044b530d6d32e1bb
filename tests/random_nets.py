"""Draws nets and their training from the whole vocabulary."""

import random

import numpy as np
from support import save_bars

ACTIVATIONS = ["relu", "tanh", "sigmoid"]


def save_tokens(path):
    """Save rows of tokens whose class follows from the last but one."""
    rows = np.random.default_rng(0).integers(20, size=(770, 6))
    np.savez(path, x_train=rows[:640], y_train=rows[:640, -2] % 3, x_test=rows[640:], y_test=rows[640:, -2] % 3)
    return path


def image_layers(dice):
    def conv(**keys):
        return {"conv": dice.randint(2, 6), "kernel": dice.randint(1, 4), "bias": dice.random() < 0.8} | keys

    def pool(kind):
        size = dice.randint(2, 3)
        return [{kind: size, "stride": dice.randint(2, size), "padding": dice.choice([0, "same"])}]

    shortcut = [conv(conv=4, kernel=1)]
    blocks = [
        [conv(padding="same", stride=dice.randint(1, 2)), "batchnorm", dice.choice(ACTIVATIONS)],
        pool(dice.choice(["maxpool", "avgpool"])),
        [{"lrn": dice.choice([3, 5]), "alpha": dice.uniform(0.1, 1), "k": dice.choice([1, 2])}],
        [{"residual": [conv(padding="same"), "tanh", conv(conv=4, padding="same")], "shortcut": shortcut}],
    ]
    chosen = [layer for block in dice.sample(blocks, 3) for layer in block]
    return [conv(padding=dice.randint(0, 2)), "tanh", *chosen]


def random_net(seed):
    dice = random.Random(seed)
    if seed % 3 == 2:
        data = save_tokens(f"tokens-{seed}.npz")
        layers = [{"embedding": dice.randint(2, 8)}, {"lstm": dice.randint(2, 8), "sequences": True}]
    else:
        data, layers = save_bars(f"bars-{seed}.npz", size=dice.randint(11, 14)), image_layers(dice)
    layers += dice.choice([[], [{"lstm": dice.randint(2, 8)}]])
    layers += [
        {"dense": 8},
        *dice.choice([[], ["batchnorm"], [{"residual": [{"dense": 8}]}]]),
        dice.choice(ACTIVATIONS),
    ]
    reconstructs = seed % 3 == 1 and dice.random() < 0.5
    layers += [{"dense": "inputs" if reconstructs else "classes"}]
    optimizer = dice.choice(["sgd", "sgd", "adam", "adamw"])
    batch_size = dice.choice([16, 30])
    nesterov = dice.random() < 0.7
    return {
        "name": f"random-{seed}",
        "layers": layers,
        "data": data,
        **({"loss": "squared_error", "targets": "inputs"} if reconstructs else {}),
        "batch_size": batch_size,
        "steps": 4,
        "optimizer": optimizer,
        "lr": 0.5 if optimizer == "sgd" else 0.01,
        **({"nesterov": nesterov} if optimizer == "sgd" else {}),
        "weight_decay": dice.choice([0, 0.05]),
        "schedule": dice.choice(["constant", "constant", "constant", "cosine"]),
    }
