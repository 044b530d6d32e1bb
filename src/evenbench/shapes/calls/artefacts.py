"""What a runtime loads: the model's export, converted and quantised as its runner asks."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.engine.context import ComparisonContext
from evenbench.envs import Environment
from evenbench.envs.catalog import definitions
from evenbench.errors import UnavailableError
from evenbench.records.plan import Contender
from evenbench.shapes.calls.models import Model
from evenbench.shapes.calls.tools import FAMILY, Made, Tool
from evenbench.system import machine

HALVES = ("bf16", "fp16")


@dataclass(frozen=True)
class Artefact:
    #: None where the runner loads the model itself.
    file: Path | None = None
    #: That file, with those that belong to it.
    files: tuple[Path, ...] = ()
    #: What making it took, when it was made.
    seconds: float = 0.0

    @classmethod
    def made(cls, made: Made, earlier_s: float) -> Artefact:
        return cls(made.file, tuple(made.files()), earlier_s + made.facts["seconds"])


def lacking_precision(contender: Contender, model: Model) -> str | None:
    """Say why it can't compute in its precision here."""
    precision = contender.precision
    family = definitions()[contender.use or ""].families[FAMILY]
    if contender.device == "cpu" and precision in HALVES and precision not in machine.cpu_precisions():
        return f"this CPU has no instructions for {precision}"
    of_file = model.identity.get("precision")
    if of_file and of_file != "fp32" and precision != "fp32":
        return f"the file is in {of_file} already"
    if of_file and precision in HALVES and not family.lowers_precision:
        return f"{contender.use} computes in the precision of the file. Export it in {precision}"
    return None


def artefact_for(context: ComparisonContext, model: Model, contender: Contender, environment: Environment) -> Artefact:
    if reason := lacking_precision(contender, model):
        raise UnavailableError(reason)
    family = definitions()[contender.use or ""].families[FAMILY]
    artefact = Artefact()
    conditions = {"device": contender.device, "precision": contender.precision}
    for step in family.exports:
        if step == "onnx":
            artefact = _as_onnx(model, "fp32" if family.lowers_precision else contender.precision)
            continue
        if step == "quantise" and contender.precision != "int8":
            continue
        tool = Tool(context, contender, environment)
        if not artefact.file:
            tuning = {key: contender.params[key] for key in ("layout", "autotune")}
            threads = len(machine.usable_cores()[: contender.threads])
            made = model.exported(tool, step, conditions | tuning | {"threads": threads, "machine": _machine()})
        else:
            request = _request(step, model, contender, artefact.file)
            made = tool.cached(step, model.name, (model.identity["key"], request), request)
        artefact = Artefact.made(made, artefact.seconds)
    return artefact


def _as_onnx(model: Model, precision: str) -> Artefact:
    if model.params["kind"] != "onnx":
        return Artefact.made(
            model.exported(model.tool, "onnx", {"precision": precision if precision in HALVES else "fp32"}), 0
        )
    file = Path(model.params["file"])
    return Artefact(file, (file, *(file.parent / name for name in model.identity["beside"])))


def _request(step: str, model: Model, contender: Contender, file: Path) -> dict[str, Any]:
    request: dict[str, Any] = {"file": str(file), "device": contender.device}
    if step == "quantise":
        overflows = "int8" not in machine.cpu_precisions()
        return request | {"inputs": str(model.grading.folder / "inputs"), "int8_overflows": overflows}
    if contender.device == "cuda":  # An engine is built for one GPU and one range of shapes.
        shapes = {"inputs": str(model.inputs), "shapes": model.reference.facts["shapes"]}
        return request | shapes | {"precision": contender.precision, "machine": _machine()}
    return request


def _machine() -> list[object]:
    described = machine.describe()
    return [described["cpu"], sorted(machine.cpu_flags()), [gpu["name"] for gpu in described["gpus"]]]
