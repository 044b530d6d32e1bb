"""Keeps a few values of each row that a script's models return, by which inference is checked."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from evenbench import trial

COLUMNS = 32
MOST_ROWS = 50_000

#: By the number of values in a row: blocks of rows, each a sample of the outputs and then two sums of the inputs.
_blocks: dict[int, list[Any]] = {}
_rows = 0
#: Only the process that ran a model first writes the file.
_pid = 0
precision = "fp32"


def note(result: Any, inputs: Any) -> None:
    global _rows, _pid
    values = _first_array(result, floats_only=True)
    if values is None:
        return
    if not _pid:
        _pid = os.getpid()
        atexit.register(_write)
    _rows += len(values)
    if _rows - len(values) >= MOST_ROWS:
        return
    numpy = importlib.import_module("numpy")
    values = values if len(values.shape) > 1 else values[:, None]
    flat = (values if hasattr(values, "detach") else numpy.asarray(values)).reshape(len(values), -1)
    width = flat.shape[1]
    columns = numpy.unique(numpy.linspace(0, width - 1, COLUMNS).astype(int))
    sample = _on_host(flat[:, columns.tolist()])
    given = _first_array(inputs, floats_only=False)
    sums = numpy.zeros((len(sample), 2), "float32")
    if given is not None and len(given) == len(sample):
        rows = _on_host(given).reshape(len(sample), -1)
        sums = numpy.stack([rows.sum(axis=1), numpy.abs(rows).sum(axis=1)], axis=1)
    _blocks.setdefault(width, []).append(numpy.concatenate([sample, sums], axis=1))


def _first_array(value: Any, floats_only: bool) -> Any:
    if isinstance(value, (Mapping, list, tuple)):
        members = value.values() if isinstance(value, Mapping) else value
        found = (_first_array(member, floats_only) for member in members)
        return next((array for array in found if array is not None), None)
    shape = getattr(value, "shape", ())
    if not len(shape) or 0 in shape or (floats_only and "float" not in str(value.dtype)):
        return None
    return value


def _on_host(array: Any) -> Any:
    if hasattr(array, "detach"):
        array = array.detach().float().cpu()
    return sys.modules["numpy"].asarray(array, "float32")


def _write() -> None:
    if os.getpid() == _pid and _blocks:
        tables = [(str(width), sys.modules["numpy"].concatenate(blocks)) for width, blocks in _blocks.items()]
        used = "tf32" if precision == "fp32" and trial.computes_in_tf32() else precision
        trial.write_tensors(trial.job["outputs"], tables, {"rows": str(_rows), "precision": used})
