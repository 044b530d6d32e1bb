"""Reads a data set that was published as a pickle of arrays, running none of its code."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np


class ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
        }
        found = allowed.get((module.replace("._core", ".core"), name))
        if found is None:
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a data file")
        return found
