"""Size a net by its parameter count, and write its minibatches. A step is one round of averaging."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field
from safetensors.numpy import save

from evenbench.errors import SettingError
from evenbench.records.plan import Checking, Contender
from evenbench.util.files import short_hash
from evenbench.util.progress import Progress
from evenbench.workloads import NOT_WORK, Settings, Size, SteppedJob, Unused, Workload
from evenbench.workloads.nets.layers import MAX_PARAMETERS, Graph, Layer, initial_weights
from evenbench.workloads.nets.sources import DataShape
from evenbench.workloads.nets.workload import spec_of

#: Past these the minibatches repeat. Two rounds always have their own.
MOST_STORED_BYTES = 2**26
MOST_STORED_ROUNDS = 50
MAX_ROUND_BYTES = 2**31
OPTIMIZER = {"optimizer": "sgd", "momentum": 0.9, "nesterov": True, "beta2": 0, "epsilon": 0, "weight_decay": 0}


def _spelt(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


class SparkSettings(Settings):
    net: Literal["mlp", "rnn"]
    parameters: int = Field(100_000, ge=1, le=MAX_PARAMETERS, description="The hidden width is rounded up to reach it")
    data_size: int = Field(128, ge=2, le=2**20, description="The features of an input, and the classes")
    sequence_length: int = Field(100, ge=1, le=100_000, description="For the RNN")
    minibatch: int = Field(32, ge=1, le=2**20, description="Samples in one step of one worker")
    minibatches: int = Field(400, ge=1, le=10**9, description="Of the whole job")
    averaging_frequency: int = Field(5, ge=1, le=10_000, description="Each worker's steps between averagings")
    workers: int = Field(2, ge=1, le=10_000, description="Of one core each")
    loading: Annotated[Literal["paths", "parallelize", "binary_files", "csv"], NOT_WORK] = "paths"
    repartition: Annotated[Literal["never", "balanced", "spark_default"], NOT_WORK] = "never"
    lr: float = Field(0.1, gt=0)

    master: Annotated[str, NOT_WORK] = Field("local", description="Or a cluster's URL, such as spark://HOST:7077")
    memory: Annotated[Size, NOT_WORK] = Field(2**30, ge=2**29, description="Of each executor")
    conf: Annotated[
        dict[str, Annotated[str, BeforeValidator(_spelt, json_schema_input_type=str | float | bool)]], NOT_WORK
    ] = Field({}, description="Further settings of Spark")


class SparkWorkload(Workload):
    def resolve(self, settings: SparkSettings, folder: Path) -> dict[str, Any]:
        params = settings.model_dump()
        if _round_bytes(params) > MAX_ROUND_BYTES:
            raise SettingError(("minibatch",), "one round's data is over the limit of 2 GiB. Take a smaller one.")
        least = 2 * _per_round(params)
        if settings.minibatches < least:
            raise SettingError(("minibatches",), f"two rounds of these workers already take {least:,}. Give more.")
        try:
            _layers(params)
        except SettingError as error:
            raise SettingError(("parameters",), str(error)) from None
        return params

    def warnings(self, params: dict[str, Any]) -> list[str]:
        return ["The data is random, so there is no quality."]

    def unused(self, contender: Contender) -> dict[str, Unused]:
        return {"sequence_length": Unused("it is for spark-rnn", "net")} if contender.params["net"] == "mlp" else {}

    def local_devices(self, params: dict[str, Any]) -> str | None:
        return "workers" if params["master"] == "local" else None

    def checking(self, params: dict[str, Any]) -> Checking:
        """Repartitioning deals the minibatches out at random, so the check goes without."""
        return Checking(needs_own_trial=params["repartition"] != "never")

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        return {"random": short_hash(_input_shape(params), params["minibatch"])}

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        layers = _layers(params)
        rounds = params["minibatches"] // _per_round(params)
        for_weights, for_data = np.random.default_rng(seed).spawn(2)
        weights = folder / "weights.safetensors"
        weights.write_bytes(save(initial_weights(layers, for_weights)))
        stored = min(rounds, MOST_STORED_ROUNDS, max(2, MOST_STORED_BYTES // _round_bytes(params)))
        files = folder / "minibatches"
        files.mkdir(exist_ok=True)
        for number in range(stored * _per_round(params)):
            # A row is a sample's values, and then its class.
            rows = for_data.random((params["minibatch"], math.prod(_input_shape(params)) + 1), np.float32)
            rows[:, -1] = for_data.integers(params["data_size"], size=len(rows))
            if params["loading"] == "csv":
                np.savetxt(files / f"{number:08}", rows, "%.9g", ",")
            else:
                rows.astype("<f4").tofile(files / f"{number:08}")
        batch = params["minibatch"] * _per_round(params)
        spec = spec_of(OPTIMIZER, layers) | {"loss": "cross_entropy", "steps": rounds, "stored_rounds": stored}
        return SteppedJob(spec, {"minibatches": files}, rounds, batch, weights)


def _per_round(params: dict[str, Any]) -> int:
    return int(params["workers"] * params["averaging_frequency"])


def _input_shape(params: dict[str, Any]) -> tuple[int, ...]:
    return (params["sequence_length"], params["data_size"]) if params["net"] == "rnn" else (params["data_size"],)


def _round_bytes(params: dict[str, Any]) -> int:
    return int(4 * math.prod(_input_shape(params)) * params["minibatch"] * _per_round(params))


def _layers(params: dict[str, Any]) -> list[Layer]:
    """Solve for the width: two hidden layers of width w have a·w² + b·w + size parameters."""
    size = params["data_size"]
    is_rnn = params["net"] == "rnn"
    a, b = (12, 5 * size + 8) if is_rnn else (1, 2 * size + 2)
    width = max(1, math.ceil((math.sqrt(b * b + 4 * a * max(0, params["parameters"] - size)) - b) / (2 * a)))
    hidden = [{"lstm": width, "sequences": True}, {"lstm": width}] if is_rnn else [{"dense": width}, "relu"] * 2
    return Graph([*hidden, {"dense": size}], DataShape(_input_shape(params), size, 0, 0)).layers
