"""For a check trial: has `fit` shuffle arrays in the order that every framework shares.

Each backend shuffles in its own way, so `fit` is handed the batches instead of the arrays.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from typing import Any

import numpy as np

from evenbench.attach import loop
from evenbench.attach.in_keras import wrapping

DEFAULT_BATCH_SIZE = 32


class Batches:
    """Those of all epochs, one epoch after another."""

    def __init__(self, nest: Any, arrays: Any, samples: int, batch_size: int) -> None:
        self.nest = nest
        self.arrays = arrays
        self.samples = samples
        self.batch_size = batch_size
        self.per_epoch = math.ceil(samples / batch_size)
        self.orders: list[Any] = []

    def __getitem__(self, index: int) -> Any:
        epoch, batch = divmod(index, self.per_epoch)
        while len(self.orders) <= epoch:
            self.orders.append(np.array(loop.shared_order(self.samples), "int32"))
        rows = self.orders[epoch][batch * self.batch_size : (batch + 1) * self.batch_size]
        return self.nest.map_structure(lambda array: array[rows], self.arrays)


def install(keras: Any) -> None:
    wrapping.wrap(keras.Model, "fit", functools.partial(_fit, keras))


def _fit(keras: Any, fit: Any, *arguments: Any, **named: Any) -> Any:
    try:
        given = inspect.signature(fit).bind(*arguments, **named)
        given.apply_defaults()
        changes = _with_batches(keras, given.arguments)
    except (TypeError, ValueError, RuntimeError):  # Keras knows what to do with such data, or what to say.
        changes = None
    if changes is None:
        return fit(*arguments, **named)
    given.arguments.update(changes)
    return fit(*given.args, **given.kwargs)


def _with_batches(keras: Any, given: dict[str, Any]) -> dict[str, Any] | None:
    """Return the arguments of `fit` to change, or None if it shuffles no arrays."""
    nest = getattr(keras, "tree", None) if wrapping.is_keras_3(keras) else sys.modules["tensorflow"].nest
    parts = [given["x"], given["y"], given["sample_weight"]]
    while len(parts) > 1 and parts[-1] is None:
        parts.pop()
    if nest is None or given["shuffle"] is not True or not all(map(_is_array, nest.flatten(parts))):
        return None
    data = tuple(tuple(part) if isinstance(part, list) else part for part in parts)
    arrays = nest.map_structure(_on_host, data)
    (samples,) = {len(array) for array in nest.flatten(arrays)}
    changes: dict[str, Any] = {"y": None, "sample_weight": None, "shuffle": False, "batch_size": None}
    if given["validation_split"] and given["validation_data"] is None:
        samples = math.floor(samples * (1 - given["validation_split"]))
        changes["validation_data"] = nest.map_structure(lambda array: array[samples:], arrays)
    steps = given["steps_per_epoch"]
    batch_size = given["batch_size"] or (math.ceil(samples / steps) if steps else DEFAULT_BATCH_SIZE)
    batches = Batches(nest, arrays, samples, batch_size)
    if not samples or (steps or 0) > batches.per_epoch:
        return None
    steps = steps or batches.per_epoch
    return {
        **changes,
        "x": _as_input(keras, batches, steps * max(1, given["epochs"] - given["initial_epoch"])),
        "steps_per_epoch": steps,
        "validation_split": 0.0,
        "validation_batch_size": given["validation_batch_size"] or given["batch_size"],
    }


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "__array__") and hasattr(leaf, "shape")


def _on_host(leaf: Any) -> Any:
    array = np.asarray(leaf.detach().cpu() if hasattr(leaf, "detach") else leaf)
    if array.dtype.kind not in "fiub":
        raise TypeError("not numbers")
    return array.astype("float32") if array.dtype == "float64" else array


def _as_input(keras: Any, batches: Batches, count: int) -> Any:
    if not wrapping.is_keras_3(keras):  # It would start a `Sequence` again for each epoch.
        return (batches[index] for index in range(count))

    class SharedBatches(keras.utils.PyDataset):
        def __len__(self) -> int:
            return count

        def __getitem__(self, index: int) -> Any:
            return batches[index]

    return SharedBatches()
