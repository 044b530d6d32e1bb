"""Get the weights that a built-in engine loads, in its own format, before any clock runs."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from evenbench.datasets import CACHE_NAMESPACE
from evenbench.engine.conditions import other_kinds
from evenbench.engine.context import ComparisonContext
from evenbench.envs import Environment
from evenbench.envs.catalog import definitions
from evenbench.errors import EvenbenchError
from evenbench.records.plan import Contender
from evenbench.system.process.tool import ToolError, run_tool
from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash, slug
from evenbench.workloads import ServiceWorkload


def prepare_weights(
    context: ComparisonContext, workload: ServiceWorkload, contender: Contender, environment: Environment
) -> None:
    assert contender.use
    definition = definitions()[contender.use]
    weights = workload.weights(contender.params, context.progress)
    context.run.pin("weights", contender.name, context.comparison.id, {"version": weights.version})
    context.weights[contender.name] = weights.path
    if not (converter := definition.families[workload.family].converter):
        return
    if environment.image:
        if not weights.path.is_file():
            raise EvenbenchError("can't have its weights converted in an image. Give a file of them as `weights`")
        return
    form = {"precision": contender.precision, "quantization": contender.options.get("quantization") or ""}
    name = Path(contender.params["weights"] or contender.params["model"]).name
    key = short_hash(weights.version, str(weights.path), form, sha256_of(definition.folder / f"{converter}.py"))
    entry = cache.Entry(CACHE_NAMESPACE, f"{slug(f'{name}-{definition.folder.name}')}-{key}")

    def convert(folder: Path) -> dict[str, Any]:
        context.progress.line(f"Preparing {name} for {contender.name} (once)")
        request = json.dumps({"source": str(weights.path), "target": str(folder / "weights"), **form})
        path = os.pathsep.join((str(environment.python.parent), os.environ.get("PATH", os.defpath)))
        env = other_kinds(environment, path) | {"PYTHONPATH": str(context.staged)}
        argv = [str(environment.python), "-m", definition.module(converter), request]
        try:
            run_tool(argv, env, lambda _: context.progress.status(f"Converting {name}"))
        except ToolError as error:
            raise EvenbenchError(f"can't load {name}: {str(error)[-500:]}") from None
        return {"source": f"{name}, for {definition.name}"}

    entry.ensure(convert, context.progress)
    context.weights[contender.name] = entry.path / "weights"
