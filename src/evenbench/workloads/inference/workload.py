"""Settles which model is meant, and fetches it. Its inputs need the model itself, so the shape makes those."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from evenbench.errors import SettingError
from evenbench.models import hub
from evenbench.records.plan import Contender
from evenbench.util.files import sha256_of, short_hash, typed_path
from evenbench.util.progress import Progress
from evenbench.workloads import Job, Unused, Workload
from evenbench.workloads.inference.data import TABLES, read_data

FILE_KINDS = {".onnx": "onnx", ".pt2": "program", ".py": "function"}
PICKLES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".pickle")
CONVOLUTIONAL = ("resnet", "regnet", "convnext", "mobilenet", "efficientnet")
FORMS = "Give a Hugging Face or timm id, FILE.onnx, FILE.pt2 or FILE.py:FUNCTION."


class Inference(Workload):
    shape = "calls"
    works_in_steps = False

    def resolve(self, settings: Any, folder: Path) -> dict[str, Any]:
        if settings.target:
            raise SettingError(("target",), "is for training. For a quantised model's loss, set `quality_margin`.")
        params: dict[str, Any] = settings.model_dump() | _located((settings.model or "").strip(), folder)
        if settings.layout == "auto":
            params["layout"] = "channels_last" if _suits_channels_last(params) else "usual"
        if settings.data:
            path = (folder / typed_path(settings.data)).resolve()
            if not path.exists():
                raise SettingError(("data",), f"{path} does not exist. Give a file or a folder of inputs.")
            params["data"] = str(path)
            if path.suffix.lower() not in (".npz", ".npy") and params["kind"] in FILE_KINDS.values():
                raise SettingError(("data",), "needs an .npz or .npy file, since this model brings no preprocessing.")
        return params

    def labels(self, params: dict[str, Any]) -> list[str]:
        return ["model"]

    def features(self, params: dict[str, Any]) -> set[str]:
        return {"onnx-file"} if params.get("kind") == "onnx" else set()

    def scripts(self, params: dict[str, Any]) -> list[Path]:
        return [Path(params["file"])] if params.get("kind") == "function" else []

    def unused(self, contender: Contender) -> dict[str, Unused]:
        params = contender.params
        if (params["data"] or "").lower().removesuffix(".gz").endswith(TABLES):
            return {}
        return dict.fromkeys(("text_column", "label_column"), Unused("`data` is no table", "data"))

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        hashes = {"model": sha256_of(Path(params["file"])) if is_file(params) else weights_of(params, progress).version}
        if data := read_data(params):
            hashes["data"] = data.version
        return hashes

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        return Job(params, {})


def is_file(params: dict[str, Any]) -> bool:
    return params["kind"] in FILE_KINDS.values()


def weights_of(params: dict[str, Any], progress: Progress) -> hub.Weights:
    name = params["file"] or params["model"]
    weights = hub.checkpoint(name, "", params["remote_code"], progress)
    if params["data"] and params["kind"] == "transformers":
        return hub.Weights(weights.path, short_hash(weights.version, hub.preprocessing(name, progress)))
    return weights


def _located(model: str, folder: Path) -> dict[str, Any]:
    """Return the model's kind, and its file or folder if it is on this machine."""
    if not model:
        raise SettingError(("model",), f"is needed, as in --set model=timm/resnet18.a1_in1k. {FORMS}")
    name, function = model, None
    if ".py:" in model:
        name, _, function = model.rpartition(":")
    path = (folder / typed_path(name)).absolute()
    suffix = path.suffix.lower()
    if suffix in PICKLES:
        advice = "Load it in a function of your own, and give FILE.py:FUNCTION."
        raise SettingError(("model",), f"{name} is a pickle, which can run code and needs your classes. {advice}")
    if suffix in FILE_KINDS:
        if not path.is_file():
            raise SettingError(("model",), f"{name} is no file on this machine. Such a model is never fetched.")
        if suffix == ".py" and not (function or "").isidentifier():
            raise SettingError(("model",), f"needs the function that builds the model, as in {name}:build.")
        return {"model": model, "kind": FILE_KINDS[suffix], "file": str(path), "function": function}
    if path.is_dir():
        return {"model": model, "kind": _kind_of(hub.config(str(path))), "file": str(path)}
    if path.exists() or not hub.is_id(model):
        raise SettingError(("model",), f"{model!r} is no model. {FORMS}")
    if "/" not in model and "." in model.partition("@")[0]:  # Such as resnet18.a1_in1k.
        model = f"timm/{model}"
    return {"model": model, "kind": _kind_of(hub.config(model)), "file": None}


def _suits_channels_last(params: dict[str, Any]) -> bool:
    """It makes convolutions quicker, but fails in code that takes a `view` of their results."""
    if params["kind"] != "transformers":
        return bool(params["kind"] == "timm")
    return str(hub.config(params["file"] or params["model"]).get("model_type")).startswith(CONVOLUTIONAL)


def _kind_of(config: dict[str, Any]) -> str:
    return "timm" if "pretrained_cfg" in config and "architecture" in config else "transformers"
