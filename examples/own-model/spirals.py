"""The data of both scripts: points on five interleaved spirals."""

import numpy as np

CLASSES = 5


def make(samples, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=samples)
    radius = random.uniform(0.1, 1, samples)
    angle = 2 * np.pi * labels / CLASSES + 5 * radius + random.normal(0, 0.25, samples)
    points = 3 * np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return points.astype("float32"), labels


TRAIN, TEST = make(25_600, seed=0), make(5_000, seed=1)
