"""Grades a net's predictions. Each grader returns the quality, and what guessing would score."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from evenbench.workloads import GradingError


def accuracy(labels_file: Path, predictions_file: Path) -> tuple[float, float]:
    labels = np.load(labels_file)
    rows = _read(predictions_file, len(labels))
    classes = rows[:, 0] if rows.shape[1] == 1 else rows.argmax(axis=1)
    return float((classes == labels).mean()), float(np.bincount(labels).max() / len(labels))


def explained_variance(targets_file: Path, predictions_file: Path) -> tuple[float, float]:
    """Grade by 1 - error / variance, where the error is the mean squared one."""
    targets = np.load(targets_file)
    targets = targets.reshape(len(targets), -1)
    rows = _read(predictions_file, len(targets))
    if rows.shape != targets.shape:
        raise GradingError(f"its predictions have the shape {rows.shape}, and the targets {targets.shape}")
    error = np.square(targets - rows).mean(dtype=np.float64)
    variance = np.square(targets - targets.mean(axis=0)).mean(dtype=np.float64)
    if not variance:
        raise GradingError("the test targets are all equal, which leaves nothing to explain")
    return float(1 - error / variance), 0.0


def _read(file: Path, samples: int) -> NDArray[Any]:
    try:
        predictions = load_file(file)["predictions"]
    except (SafetensorError, KeyError, FileNotFoundError) as error:
        raise GradingError(f"its predictions can't be read: {error}") from None
    if not predictions.ndim or len(predictions) != samples or not predictions.size:
        raise GradingError(f"its predictions have the shape {predictions.shape}, for {samples:,} samples")
    if not np.isfinite(predictions).all():
        raise GradingError("its predictions hold NaN or infinity: training diverged. Try a lower lr")
    return predictions.reshape(samples, -1)
