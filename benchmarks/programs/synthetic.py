"""Made-up data that a small model can learn, the same on every call."""

import numpy as np

CLASSES, WORDS, LONGEST, PADDING = 10, 48, 24, 0


def images(count):
    """Return 3 × 8 × 8 images of bytes, each its class's pattern under heavy noise, and their classes."""
    random = np.random.default_rng(0)
    patterns = random.normal(size=(CLASSES, 3, 4, 4)).repeat(2, axis=2).repeat(2, axis=3)
    labels = random.integers(CLASSES, size=count)
    pixels = 128 + 8 * patterns[labels] + 36 * random.normal(size=(count, 3, 8, 8))
    return pixels.clip(0, 255).astype(np.uint8), labels


def normalised(pixels):
    return (pixels - 128.0) / 40.0


def sentences(count):
    """Return rows of words, padded on the right, in which each word is followed by one of three others."""
    random = np.random.default_rng(0)
    followers = random.integers(1, WORDS, size=(WORDS, 3))
    rows = np.empty((count, LONGEST), dtype=np.int64)
    rows[:, 0] = random.integers(1, WORDS, size=count)
    for position in range(1, LONGEST):
        rows[:, position] = followers[rows[:, position - 1], random.integers(3, size=count)]
    lengths = (5 + random.exponential(6, size=count)).astype(int)
    rows[np.arange(LONGEST) >= lengths[:, None]] = PADDING
    return rows
