"""Turn a net's settings and a seed into a job."""

from __future__ import annotations

import math
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors.numpy import save

from evenbench.errors import InputError, SettingError
from evenbench.records.plan import Checking, Contender
from evenbench.util.files import typed_path
from evenbench.util.progress import Progress
from evenbench.workloads import SteppedJob, Unused, Workload
from evenbench.workloads.nets import data, grading, schedules
from evenbench.workloads.nets.declarations import parse
from evenbench.workloads.nets.layers import Graph, Layer, initial_weights, show
from evenbench.workloads.nets.settings import NetSettings
from evenbench.workloads.nets.sources import DataShape, DataSpec

#: Past this many sample indices, the epochs' orders repeat.
MAX_ORDER_VALUES = 2**23
GRADINGS = 30
#: Of an RBM's random numbers. A prime, so that batches meet them in ever other ways.
NOISE_ROWS = 4099
OPTIMIZER_KEYS = ("optimizer", "momentum", "nesterov", "beta2", "epsilon", "weight_decay")
ELEMENTWISE = ("relu", "tanh", "sigmoid", "dropout")


class NetWorkload(Workload):
    def resolve(self, settings: NetSettings, folder: Path) -> dict[str, Any]:
        params: dict[str, Any] = settings.model_dump() | {"data": _locate(settings.data, folder)}
        params["nesterov"] &= settings.momentum > 0 and settings.optimizer == "sgd"
        params["target"] = None if settings.synthetic else settings.target
        if settings.targets == "inputs" and settings.loss != "squared_error":
            raise SettingError(("targets",), "to reconstruct the inputs, also say `loss: squared_error`.")
        data_spec = _data_spec(params)
        try:
            data_shape = data.outline(data_spec)
        except InputError as error:
            raise error if isinstance(error, SettingError) else SettingError(("data",), str(error)) from None
        _check_ending(Graph(settings.layers, data_shape), data_shape, params)
        samples = data.stored_samples(data_shape, data_spec)
        if global_batch(params) > samples:
            raise SettingError(("batch_size",), f"the data has only {samples:,} training samples.")
        if global_batch(params) % settings.devices:
            raise SettingError(("batch_size",), f"{settings.devices} devices can't share {settings.batch_size} evenly.")
        if schedules.is_scheduled(params) and _steps(params, data_shape) > schedules.MAX_SCHEDULED_STEPS:
            raise SettingError(("schedule",), f"is limited to {schedules.MAX_SCHEDULED_STEPS:,} steps. Take fewer.")
        return params

    def quality_of(self, params: dict[str, Any]) -> str:
        return "accuracy" if _loss(params) == "cross_entropy" else "explained_variance"

    def labels(self, params: dict[str, Any]) -> list[str]:
        return ["synthetic"] if params["synthetic"] else []

    def warnings(self, params: dict[str, Any]) -> list[str]:
        if params["synthetic"]:
            return [f"The data is random, in the shape of {params['data']}, so there is no quality."]
        return []

    def unused(self, contender: Contender) -> dict[str, Unused]:
        params = contender.params
        unused: dict[str, Unused] = {}
        if params["optimizer"] == "sgd":
            unused |= dict.fromkeys(("beta2", "epsilon"), Unused("it is Adam's, and `optimizer` is sgd", "optimizer"))
        else:
            unused["nesterov"] = Unused(f"it is SGD's, and `optimizer` is {params['optimizer']}", "optimizer")
        if params["schedule"] != "step":
            why = Unused(f"it is for the schedule `step`, and `schedule` is {params['schedule']}", "schedule")
            unused |= dict.fromkeys(("decay_every", "decay_by"), why)
        if params["steps"]:
            unused["epochs"] = Unused("`steps` takes its place", "steps")
        if params["synthetic"]:
            unused |= dict.fromkeys(("target", "grade_every"), Unused("synthetic data is not graded", "synthetic"))
        if params["data"] in data.PUBLIC or Path(params["data"]).is_dir():
            unused["channels"] = Unused("it is for `data` in an .npz file", "data")
        return unused

    def features(self, params: dict[str, Any]) -> set[str]:
        layers = _layers(params)
        switches = {
            "schedule": schedules.is_scheduled(params),
            "weight_decay": params["weight_decay"] and params["optimizer"] != "adamw",
            "momentum": params["optimizer"] == "sgd" and params["momentum"],
            "plain_momentum": params["optimizer"] == "sgd" and params["momentum"] and not params["nesterov"],
            "nesterov": params["nesterov"],
            "devices": params["devices"] > 1,
            "uneven_conv": any(layer.kind == "conv" and any(a != b for a, b in layer.padding) for layer in layers),
            "loose_flatten": _has_loose_flatten(layers),
            "padded_avgpool": any(layer.kind == "avgpool" and any(a for a, _ in layer.padding) for layer in layers),
        }
        return {layer.kind for layer in layers} | {params["optimizer"]} | {name for name in switches if switches[name]}

    def checking(self, params: dict[str, Any]) -> Checking:
        drops = any(layer.kind == "dropout" for layer in _layers(params))
        return Checking(needs_own_trial=drops or schedules.is_scheduled(params))

    def local_devices(self, params: dict[str, Any]) -> str:
        return "devices"

    def differs_on_purpose(self, baseline: Contender, contender: Contender) -> bool:
        ours = baseline.params
        theirs = contender.params
        return ours["devices"] != theirs["devices"] and "device" in (ours["batch_per"], theirs["batch_per"])

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        return data.prepared(_data_spec(params), progress)[1]

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        data_spec = _data_spec(params)
        data_shape = data.outline(data_spec)
        files, _ = data.prepared(data_spec, Progress())
        samples = data.stored_samples(data_shape, data_spec)
        layers = _layers(params)
        loss = _loss(params)
        batch = global_batch(params)
        steps = _steps(params, data_shape)

        for_weights, for_order, for_noise = np.random.default_rng(seed).spawn(3)
        weights = folder / "weights.safetensors"
        weights.write_bytes(save(initial_weights(layers, for_weights)))
        epochs = max(1, min(-(-steps // (samples // batch)), MAX_ORDER_VALUES // samples))
        orders = np.tile(np.arange(samples, dtype=np.int32), (epochs, 1))
        arrays: dict[str, Any] = {"order": for_order.permuted(orders, axis=1, out=orders)}
        arrays |= {"rates": schedules.rates_of(params, steps), "check_rates": schedules.check_rates_of(params)}
        if loss == "contrastive_divergence":
            arrays["noise"] = for_noise.random((NOISE_ROWS, layers[-1].size), np.float32)
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)

        reconstructs = data_spec.labels == "unused"
        key = files["x_test" if reconstructs else "y_test"]
        grader = partial(grading.accuracy if loss == "cross_entropy" else grading.explained_variance, key)
        spec = spec_of(params, layers) | {"steps": steps, "batch_size": batch, "devices": params["devices"]}
        # The test labels are the answer key, and stay with the harness.
        inputs = {name: path for name, path in files.items() if name != "y_test"}
        return SteppedJob(
            spec=spec | {"loss": loss, "reconstructs": reconstructs},
            inputs=inputs | {name: folder / f"{name}.npy" for name in arrays},
            initial_weights=weights,
            steps=steps,
            batch_size=batch,
            # No more often than keeps grading cheaper than the training between.
            grade_every=params["grade_every"] or max(1, steps // GRADINGS, data_shape.test_size // batch),
            grade=None if data_spec.synthetic else grader,
        )


def spec_of(params: dict[str, Any], layers: list[Layer]) -> dict[str, Any]:
    """Return what an adapter needs to build a net and its optimiser."""
    described = [asdict(layer) | {"tensors": list(layer.tensors)} for layer in layers]
    return {key: params[key] for key in OPTIMIZER_KEYS} | {"input_shape": layers[0].input_shape, "layers": described}


def global_batch(params: dict[str, Any]) -> int:
    return int(params["batch_size"] * (params["devices"] if params["batch_per"] == "device" else 1))


def _steps(params: dict[str, Any], data_shape: DataShape) -> int:
    return int(params["steps"] or params["epochs"] * (data_shape.train_size // global_batch(params)))


def _kind(params: dict[str, Any], index: int) -> str:
    index %= len(params["layers"])
    return parse(params["layers"][index], ("layers", index))[0]


def _loss(params: dict[str, Any]) -> str:
    return "contrastive_divergence" if _kind(params, -1) == "rbm" else str(params["loss"])


def _data_spec(params: dict[str, Any]) -> DataSpec:
    labels: Literal["unused", "classes", "numbers"] = "classes" if params["loss"] == "cross_entropy" else "numbers"
    if params["targets"] == "inputs" or _loss(params) == "contrastive_divergence":
        labels = "unused"
    return DataSpec(
        labels=labels,
        tokens=_kind(params, 0) == "embedding",
        fewest_synthetic=max(1024, global_batch(params) if params["synthetic"] else 0),
        **{key: params[key] for key in ("data", "channels", "image_size", "samples", "synthetic")},
    )


def _layers(params: dict[str, Any]) -> list[Layer]:
    """Return the net's layers. Empty where only another machine has the data, and so plans for itself."""
    if params["data"] not in data.PUBLIC and not Path(params["data"]).exists():
        return []
    return Graph(params["layers"], data.outline(_data_spec(params))).layers


def _has_loose_flatten(layers: list[Layer]) -> bool:
    """True if the order of a flattened image matters to more than a dense layer's weights, which can absorb it."""

    def ends_in_dense(name: str) -> bool:
        fed = [layer for layer in layers if name in layer.inputs]
        return bool(fed) and all(
            layer.kind == "dense" or (layer.kind in ELEMENTWISE and ends_in_dense(layer.name)) for layer in fed
        )

    images = (
        layer
        for layer in layers[1:]
        if len(layer.input_shape) == 3 and 1 < layer.input_shape[2] < math.prod(layer.input_shape)
    )
    return any(
        layer.kind == "reshape" or (layer.kind == "flatten" and not ends_in_dense(layer.name)) for layer in images
    )


def _check_ending(graph: Graph, data_shape: DataShape, params: dict[str, Any]) -> None:
    """Raise SettingError unless the last layer fits the loss and the data."""
    place = ("layers", len(params["layers"]) - 1)
    kinds = [layer.kind for layer in graph.layers if layer.kind != "flatten"]
    shape = data_shape.input_shape if params["targets"] == "inputs" else (data_shape.classes,)
    gives = f"the net gives {show(graph.shape)} values"
    if "rbm" in kinds:
        if kinds != ["rbm"] or _kind(params, -1) != "rbm":
            raise SettingError(place, "an rbm must be the only layer.")
    elif params["loss"] == "cross_entropy":
        if kinds[-1] not in ("dense", "conv", "avgpool") or graph.shape[0] < data_shape.classes:
            needed = f"must end in one score for each of {data_shape.classes} classes"
            raise SettingError(
                place, f"{gives} from {kinds[-1]}, and {needed}. End it with {{dense: {data_shape.classes}}}."
            )
    elif params["targets"] == "inputs" and "embedding" in kinds:
        raise SettingError(("targets",), "token numbers can't be reconstructed by squared error.")
    elif graph.shape[0] != math.prod(shape):
        raise SettingError(
            place, f"{gives}, and a target has {show(shape)}. End it with {{dense: {math.prod(shape)}}}."
        )


def _locate(name: str, folder: Path) -> str:
    spellings = {known.replace("-", ""): known for known in data.PUBLIC}
    if known := spellings.get(name.lower().replace("-", "").replace("_", "")):
        return known
    path = folder / typed_path(name)
    if not path.exists():
        raise SettingError(("data",), f"{path} does not exist. Give a file, a folder, or {', '.join(data.PUBLIC)}.")
    return str(path.resolve())
