"""Runs one step of preparing a model in a runtime's environment, and caches what it makes."""

from __future__ import annotations

import json
import tempfile
import time
from dataclasses import dataclass
from functools import cache as memoised
from pathlib import Path
from typing import Any

from evenbench.engine.conditions import conditions_for
from evenbench.engine.context import ComparisonContext
from evenbench.envs import Environment
from evenbench.envs.catalog import RUNNERS, definitions
from evenbench.errors import EvenbenchError, InputError
from evenbench.models import EXPORTS
from evenbench.records.plan import Contender
from evenbench.system.process.tool import ToolError, run_tool
from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash, slug
from evenbench.util.redaction import redactor

FAMILY = "inference"
USUAL_TIMEOUT_S = 3600.0
LEAST_TIMEOUT_S = 120.0
#: What each step makes.
PRODUCTS = {
    "reference": "inputs and answers",
    "grading": "rows for int8",
    "onnx": "export to ONNX",
    "package": "compiled package",
    "convert": "converted model",
    "quantise": "int8 model",
}


class StepError(EvenbenchError):
    """A step failed. The message completes a sentence that starts with a contender's name."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.add_note(details)


@dataclass(frozen=True)
class Made:
    """A folder in the cache, and what its step found."""

    folder: Path
    facts: dict[str, Any]

    @property
    def file(self) -> Path:
        return self.folder / str(self.facts["file"])

    def files(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if path.name != cache.READY]


class Tool:
    """A runner's `converter`, in one contender's environment."""

    def __init__(self, context: ComparisonContext, contender: Contender, environment: Environment) -> None:
        if environment.image:
            raise EvenbenchError("can't prepare a model in an image. Give `python` or `packages` in its place")
        self._context = context
        self._contender = redactor.restored(contender).model_copy(update={"command": None})
        self._environment = environment
        self._definition = definitions()[contender.use or ""]
        #: By cache entry. An export that failed is not tried again for the next runtime.
        self._failures: dict[str, StepError] = {}

    def cached(self, step: str, model: str, key: object, request: dict[str, Any]) -> Made:
        """Do a step, unless the cache has its result for this key from the same code and packages."""
        tools = (self._environment.packages, _code_of(self._definition.folder))
        entry = cache.Entry(EXPORTS, f"{slug(model)}-{short_hash(step, key, tools)}")
        if entry.name in self._failures:
            raise self._failures[entry.name]
        what = f"{PRODUCTS[step]}, by {self._definition.name}"

        def build(folder: Path) -> dict[str, Any]:
            self._context.progress.line(f"Preparing {model}: {what} (once)")
            started = time.monotonic()
            facts = self.run(step, request | {"target": folder})
            return facts | {"model": model, "what": what, "seconds": time.monotonic() - started}

        try:
            return Made(entry.path, entry.ensure(build, self._context.progress))
        except StepError as error:
            self._failures[entry.name] = error
            raise

    def _timeout_s(self, step: str) -> float:
        """A tune gives up an export that would take the rest of its budget."""
        context = self._context
        if context.plan.tune and step not in ("identify", "reference"):
            return max(LEAST_TIMEOUT_S, context.budget_s - context.index.spent_s)
        return context.plan.timeout_s or USUAL_TIMEOUT_S

    def run(self, step: str, request: dict[str, Any]) -> dict[str, Any]:
        module = self._definition.module(self._definition.families[FAMILY].converter or "")
        with tempfile.TemporaryDirectory(prefix="evenbench-") as name:
            scratch = Path(name)
            path = scratch / "request.json"
            path.write_text(json.dumps({"step": step, "target": scratch} | request, default=str), encoding="utf-8")
            env = conditions_for(self._contender, FAMILY, self._environment, self._context.staged, scratch).env
            env["EVENBENCH_JOB"] = ""  # This is no trial.
            argv = [str(self._environment.python), "-m", module, str(path)]
            status = f"{self._contender.name}: making its {PRODUCTS.get(step, 'model')}"
            try:
                run_tool(argv, env, lambda _: self._context.progress.status(status), self._timeout_s(step))
                outcome = json.loads(path.with_suffix(".outcome").read_bytes())
            except (ToolError, FileNotFoundError) as error:
                outcome = {"failure": {"text": str(error)[-300:], "trace": str(error)}}
        if "mistake" in outcome:
            raise InputError(outcome["mistake"]["text"])
        if failure := outcome.get("failure"):
            raise StepError(f"has no {PRODUCTS.get(step, 'model')}: {failure['text']}", failure["trace"])
        return dict(outcome["facts"])


@memoised
def _code_of(folder: Path) -> list[str]:
    return [sha256_of(path) for path in sorted({*RUNNERS.glob("inference_*.py"), *folder.glob("infer*.py")})]
