"""Where a bias of zero lets a convolution's algorithm decide a gradient.

On a blank part of an image, a direct convolution with no bias gives exactly 0, through which a ReLU passes no gradient.
One by FFT or Winograd gives rounding noise of either sign, so half of those gradients pass. cuDNN chooses among them by
their speed. With the biases lifted off zero, all agree.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from evenbench.check.course import FIRST_STEPS, Course
from evenbench.check.tensor_files import is_buffer
from evenbench.check.track import Track

#: Far above a convolution's noise, and too small to change how a net trains.
LIFTED_BIAS = 0.01
#: A bias stands out if its error is this many times that of the typical other tensor.
STANDS_OUT = 3.0


def zero_biases(track: Track) -> set[str]:
    """Name the trained vectors that start at zero."""
    vectors = (name for name, shape in track.notes.shapes.items() if len(shape) == 1 and not is_buffer(name))
    return {name for name in vectors if not track.start[track.spans[name]].any()}


def has_convolution(track: Track) -> bool:
    return any(len(shape) > 2 for shape in track.notes.shapes.values())


def begins_in_zero_biases(course: Course) -> bool:
    """True if the first updates differ in a bias that started at zero, and far less in the other tensors."""
    names = zero_biases(course.aligned.baseline)
    is_zero_bias = np.array([pair.name in names for pair in course.aligned.pairs], bool)
    for row in course.moving[:FIRST_STEPS]:
        of_biases = course.errors[row, course.deciding[row] & is_zero_bias]
        of_others = course.errors[row, course.deciding[row] & ~is_zero_bias]
        if of_biases.size and of_others.size:
            limit = max(course.tolerance, STANDS_OUT * float(np.median(of_others)))
            if of_biases.max() > limit:
                return True
    return False


def write_lifted(source: Path, target: Path) -> None:
    """Copy a file of weights, with its zero biases lifted."""
    weights = load_file(source)
    for name, values in weights.items():
        if values.ndim == 1 and values.dtype.kind == "f" and not is_buffer(name) and not values.any():
            weights[name] = np.full_like(values, LIFTED_BIAS)
    save_file(weights, target)
