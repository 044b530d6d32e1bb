"""Turns a net's settings and a seed into a job, and grades its predictions."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from evenbench.errors import InputError, SettingError
from evenbench.progress import Progress
from evenbench.workloads import GradingError, SteppedJob, Workload
from evenbench.workloads.nets import data
from evenbench.workloads.nets.layers import build_layers, initial_weights
from evenbench.workloads.nets.settings import NetSettings

#: Past this many sample indices, the epochs' orders repeat.
MAX_ORDER_VALUES = 2**23
GRADINGS = 30


class NetWorkload(Workload):
    def resolve(self, settings: NetSettings, folder: Path) -> dict[str, Any]:
        source = _locate(settings.data, folder)
        try:
            outline = data.outline(source, settings.channels)
        except InputError as error:
            raise SettingError(("data",), str(error)) from None
        build_layers(settings.layers, outline.input_shape, outline.classes)
        if settings.batch_size > outline.train_size:
            raise SettingError(("batch_size",), f"the data has only {outline.train_size:,} training samples.")
        return settings.model_dump() | {"data": source, "nesterov": settings.nesterov and settings.momentum > 0}

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        return data.prepared(params["data"], params["channels"], progress)[1]

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        outline = data.outline(params["data"], params["channels"])
        files = data.prepared(params["data"], params["channels"], Progress())[0]
        layers = build_layers(params["layers"], outline.input_shape, outline.classes)
        per_epoch = outline.train_size // params["batch_size"]
        steps = params["steps"] or params["epochs"] * per_epoch

        for_weights, for_order = np.random.default_rng(seed).spawn(2)
        weights = folder / "weights.safetensors"
        weights.write_bytes(save(initial_weights(layers, for_weights)))
        epochs = max(1, min(-(-steps // per_epoch), MAX_ORDER_VALUES // outline.train_size))
        orders = np.tile(np.arange(outline.train_size, dtype=np.int32), (epochs, 1))
        np.save(folder / "order.npy", for_order.permuted(orders, axis=1, out=orders))

        spec = {key: params[key] for key in ("batch_size", "lr", "momentum", "nesterov", "weight_decay")}
        spec |= {"steps": steps, "input_shape": outline.input_shape, "layers": list(map(asdict, layers))}
        # The test labels are the answer key, and stay with the harness.
        inputs = {name: path for name, path in files.items() if name != "y_test"}
        return SteppedJob(
            spec=spec,
            inputs=inputs | {"order": folder / "order.npy"},
            initial_weights=weights,
            steps=steps,
            batch_size=params["batch_size"],
            # No more often than keeps grading cheaper than the training between.
            grade_every=params["grade_every"] or max(1, steps // GRADINGS, outline.test_size // params["batch_size"]),
            grade=partial(accuracy, files["y_test"]),
        )


def accuracy(labels_file: Path, predictions_file: Path) -> tuple[float, float]:
    labels = np.load(labels_file)
    try:
        predictions = load_file(predictions_file)["predictions"]
    except (SafetensorError, KeyError, FileNotFoundError) as error:
        raise GradingError(f"its predictions can't be read: {error}") from None
    if predictions.ndim not in (1, 2) or len(predictions) != len(labels) or not predictions.size:
        raise GradingError(f"its predictions have the shape {predictions.shape}, for {len(labels):,} samples")
    if not np.isfinite(predictions).all():
        raise GradingError("its predictions hold NaN or infinity: training diverged. Try a lower lr")
    rows = predictions.reshape(len(labels), -1)
    classes = rows[:, 0] if rows.shape[1] == 1 else rows.argmax(axis=1)
    return float((classes == labels).mean()), float(np.bincount(labels).max() / len(labels))


def _locate(name: str, folder: Path) -> str:
    if name.lower() in data.PUBLIC:
        return name.lower()
    path = folder / Path(name).expanduser()
    if not path.exists():
        known = ", ".join(data.PUBLIC)
        raise SettingError(("data",), f"{path} does not exist. Give an .npz file, a folder, or {known}.")
    return str(path.resolve())
