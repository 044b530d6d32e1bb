"""Turns a model, a size and a seed into a job on synthetic inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from evenbench.errors import SettingError
from evenbench.models import hub
from evenbench.records.plan import Checking, Contender, Precision
from evenbench.util.files import short_hash, typed_path
from evenbench.util.progress import Progress
from evenbench.workloads import Footprint, SteppedJob, Unused, Workload
from evenbench.workloads.foundation import models
from evenbench.workloads.foundation.footprint import footprint
from evenbench.workloads.foundation.inputs import CLASSES, synthetic_inputs

#: The tolerances of the same-work check, from benchmarks/foundation_mistakes.py.
UPDATES: dict[Precision, float] = {"fp32": 3e-4, "tf32": 3e-2, "fp16": 3e-2, "bf16": 0.15}
OUTPUTS: dict[Precision, float] = {"fp32": 3e-5, "tf32": 1e-2, "fp16": 1e-2, "bf16": 6e-2}
#: With this epsilon a small gradient makes a small step, where the usual one would blow rounding up to a whole step.
REVEALING_ADAM = {"lr": 1e-3, "epsilon": 1e-4, "weight_decay": 0.01}
GUIDANCE = 7.0
#: Batches are drawn from at most this many synthetic samples.
MOST_ROWS = 32


class Foundation(Workload):
    sizes: ClassVar[tuple[str, ...]] = ("full", "tiny")
    takes_any_batch = True
    shows_rate = True

    @property
    def task(self) -> str:
        return "predict" if self.name.endswith("-predict") else "fit"

    def resolve(self, settings: Any, folder: Path) -> dict[str, Any]:
        if settings.target:
            raise SettingError(("target",), "is an accuracy, and these inputs are made up. Try bert-finetune.")
        params: dict[str, Any] = settings.model_dump() | {"model": located(settings.model, folder)}
        params["architecture"] = models.architecture_of(self.name.rpartition("-")[0], params)
        defaults = models.defaults_of(params["architecture"], self.task, params["size"])
        if limit := max_tokens(models.config_of(params)):
            defaults |= {"sequence_length": min(limit, defaults["sequence_length"])}
        params |= {key: value for key, value in defaults.items() if not params.get(key)}
        check_length(params)
        return params

    def unused(self, contender: Contender) -> dict[str, Unused]:
        if "architecture" not in contender.params:  # The model's files are on another machine.
            return {}
        kind = models.kind_of(contender.params["architecture"])
        keys = [] if kind == "causal-lm" else ["lora_rank", "new_tokens"]
        unused = dict.fromkeys(keys, Unused("it is for a causal language model, which `model` is not", "model"))
        if kind == "image-classifier":
            unused["sequence_length"] = Unused("`model` reads images", "model")
        return unused

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        return "bf16" if models.kind_of(params.get("architecture", "")) == "causal-lm" else "fp32"

    def checking(self, params: dict[str, Any]) -> Checking:
        if self.task == "predict":
            return Checking(by="outputs", tolerances=OUTPUTS)
        has_dropout = params.get("dropout", params.get("architecture") not in models.ARCHITECTURES)
        return Checking(tolerances=UPDATES, needs_own_trial=bool(has_dropout))

    def footprint(self, params: dict[str, Any], precision: Precision) -> Footprint:
        if "architecture" not in params:  # The model's files are on another machine.
            return Footprint()
        return footprint(params, models.config_of(params), self.task == "fit", precision in ("bf16", "fp16"))

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        weights = checkpoint_of(params, progress)
        return {
            "architecture": short_hash(models.config_of(params)),
            "weights": weights.version if weights else "seeded",
        }

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        size = params["batch_size"]
        rows = min(2 * size, MOST_ROWS)
        arrays = synthetic_inputs(params, models.config_of(params), self.task == "fit", rows, seed)
        order = np.random.RandomState(seed).permutation(2 * size).astype(np.int32)[None] % rows
        return self._job(params, arrays | {"order": order}, folder, {"columns": list(arrays), "classes": CLASSES})

    def _job(
        self, params: dict[str, Any], arrays: dict[str, Any], folder: Path, spec: dict[str, Any], **grading: Any
    ) -> SteppedJob:
        inputs = {name: folder / f"{name}.npy" for name in arrays}
        for name, array in arrays.items():
            np.save(inputs[name], array)
        if weights := checkpoint_of(params, Progress()):
            inputs["checkpoint"] = weights.path
        common: dict[str, Any] = {"task": self.task, "config": models.config_of(params), "guidance": GUIDANCE}
        spec = params | common | {"optimizer": REVEALING_ADAM, "checked_optimizer": REVEALING_ADAM} | spec
        has_text = models.kind_of(params["architecture"]) in ("encoder", "causal-lm")
        tokens = (params.get("new_tokens") or params["sequence_length"]) if has_text else None
        return SteppedJob(spec, inputs, spec["steps"], params["batch_size"], tokens_per_sample=tokens, **grading)


def located(model: str | None, folder: Path) -> str | None:
    """Return a model's folder if there is one of that name, and otherwise its id."""
    model = (model or "").strip()
    if not model:
        return None
    path = folder / typed_path(model)
    return str(path.resolve()) if path.exists() else model


def checkpoint_of(params: dict[str, Any], progress: Progress) -> hub.Weights | None:
    if not params["model"]:
        return None
    subfolder = models.subfolder_of(params["architecture"])
    return hub.checkpoint(params["model"], subfolder, params.get("remote_code", False), progress)


def max_tokens(config: models.Config) -> int:
    """Return the longest sequence that a text model takes, or 0 if there is no limit."""
    positions = models.first_of(config, "max_position_embeddings", "n_positions") if "vocab_size" in config else 0
    # RoBERTa and its kin keep two positions for padding.
    if positions % 16 == 2 and "bert" in config.get("model_type", ""):
        return positions - 2
    return positions


def check_length(params: dict[str, Any]) -> None:
    length = (params.get("sequence_length") or 0) + (params.get("new_tokens") or 0)
    limit = max_tokens(models.config_of(params))
    if 0 < limit < length:
        raise SettingError(("sequence_length",), f"makes {length:,} tokens, and the model takes {limit:,}. Lower it.")
