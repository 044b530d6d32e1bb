"""One model at one shape: its source, its inputs, its own answers, and its exports."""

from __future__ import annotations

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from evenbench.check.answers import AnswerKey
from evenbench.check.distances import NUDGES
from evenbench.engine.context import ComparisonContext
from evenbench.engine.preparation import prepare_environment
from evenbench.envs.catalog import definitions
from evenbench.errors import InputError
from evenbench.records.plan import Contender
from evenbench.shapes.calls.tools import FAMILY, Made, StepError, Tool
from evenbench.system import machine
from evenbench.util.files import sha256_of, short_hash, write_atomically
from evenbench.workloads.inference.data import read_data
from evenbench.workloads.inference.workload import is_file, weights_of

#: The settings that decide a model's inputs.
OF_INPUTS = ("model", "batch_size", "sequence_length", "shapes", "data", "text_column", "label_column")


class Model:
    def __init__(self, context: ComparisonContext, params: dict[str, Any]) -> None:
        self._context = context
        self.params = params
        self.seed = context.plan.seed
        self.name = Path(params["file"]).stem if is_file(params) else Path(params["model"]).name
        self.tool = self._authors_tool()
        path = params["file"] if is_file(params) else weights_of(params, context.progress).path
        #: All that a runner needs to load it.
        self.source = {
            "kind": params["kind"],
            "path": str(path),
            "function": params.get("function"),
            "remote_code": params["remote_code"],
            "folder": context.plan.folder,
            "built": str(context.run.scratch("models").absolute() / f"{short_hash(params['model'])}.pt"),
        }
        self.identity = self._identified()
        context.run.pin("models", self.name, short_hash(params["model"]), {"version": self.identity["version"]})
        self.reference = self._with_inputs("reference", {"nudges": self._nudges()})
        self.key = AnswerKey(self.reference.folder, self.reference.facts)

    @property
    def inputs(self) -> Path:
        return self.reference.folder / "inputs"

    @cached_property
    def grading(self) -> Made:
        return self._with_inputs("grading", {})

    @property
    def has_classes(self) -> bool:
        return self.params["kind"] == "timm" or "logits" in self.reference.facts["output_names"][:1]

    def exported(self, tool: Tool, step: str, conditions: dict[str, Any]) -> Made:
        """Export it for any shape, or else for the timed one alone. The first serves a whole sweep."""
        facts = self.reference.facts
        request = conditions | {"source": self.source, "output_names": facts["output_names"]}
        for example, axes in (("any", facts["axes"]), ("fixed", {name: {} for name in facts["axes"]})):
            shapes = {
                name: [None if axis in axes[name].values() else size for axis, size in enumerate(shape)]
                for name, shape in facts["shapes"].items()
            }
            key = (self.identity["key"], shapes, conditions)
            path = self.reference.folder / "export" / f"{example}.npz"
            made = tool.cached(step, self.name, key, request | {"axes": axes, "example": path})
            if not made.facts["is_fixed"]:
                break
        return made

    def _nudges(self) -> dict[str, float]:
        """Ask for a twin only in the precisions that may be judged here."""
        contenders = self._context.comparison.contenders
        wanted: set[str] = {"fp32", *(contender.precision for contender in contenders)}
        if self._context.plan.tune:
            wanted |= machine.cpu_precisions() if contenders[0].device == "cpu" else NUDGES.keys()
        return {precision: share for precision, share in NUDGES.items() if precision in wanted}

    def _authors_tool(self) -> Tool:
        """Return the tool that runs the model as it was given, in the environment of the first contender that does."""
        context = self._context
        use = "onnxruntime" if self.params["kind"] == "onnx" else "torch"
        folder = definitions()[use].folder
        alike = (each for each in context.comparison.contenders if each.use and not each.command and not each.image)
        chosen = next((each for each in alike if definitions()[each.use or ""].folder == folder), None)
        contender = (chosen or Contender(name="the model", use=use)).model_copy(update={"threads": None})
        environment = prepare_environment(contender, FAMILY, context.progress, context.run)
        assert environment
        return Tool(context, contender, environment)

    def _identified(self) -> dict[str, Any]:
        """Return its `version`, which is the same on any machine, and the `key` of its exports."""
        params = self.params
        if params["kind"] not in ("function", "onnx"):
            progress = self._context.progress
            version = sha256_of(Path(params["file"])) if is_file(params) else weights_of(params, progress).version
            return {"version": version, "key": version}
        # It is kept beside the module, so that a sweep and a resumed run do not call the function again.
        known = Path(self.source["built"]).with_suffix(".json")
        if not known.exists():
            self._context.progress.status(f"Loading {params['model']}")
            known.parent.mkdir(parents=True, exist_ok=True)
            try:
                found = self.tool.run("identify", {"source": self.source, "seed": self.seed})
            except StepError as error:
                raise InputError(f"{params['model']} can't be loaded: it {error}") from None
            write_atomically(known, json.dumps(found))
        return dict(json.loads(known.read_bytes()))

    def _with_inputs(self, step: str, more: dict[str, Any]) -> Made:
        settings = {key: self.params[key] for key in ("batch_size", "sequence_length", "shapes")}
        settings |= more | {"seed": self.seed}
        data = read_data(self.params)
        request = settings | {"source": self.source, "data": None}
        if data:
            listing = self._context.scratch.absolute() / "data.json"
            write_atomically(listing, json.dumps([data.items, data.labels]))
            request["data"] = {"kind": data.kind, "path": listing if data.items else self.params["data"]}
        return self.tool.cached(step, self.name, (self.identity["key"], settings, data and data.version), request)
