"""Make an ordinary study of a recipe: its launch script is the one contender, on all of the site's nodes."""

from __future__ import annotations

from typing import Any

from evenbench.recipes.catalog import LAUNCH
from evenbench.recipes.placement import CLUSTERS, TOKEN, Placement
from evenbench.recipes.time_limit import time_limit_s
from evenbench.records.plan import Plan
from evenbench.study.document import Document
from evenbench.study.normalise import normalise
from evenbench.study.plan import make_plan
from evenbench.util import cache
from evenbench.util.files import short_hash, write_atomically


def plan_for(placement: Placement, rounds: int, price: str | None, timeout: str = "2h") -> Plan:
    recipe = placement.recipe
    files = placement.files()
    folder = cache.home() / "recipes" / short_hash(files)  # It must outlast this command, for `resume`.
    for name, text in files.items():
        write_atomically(folder / name, text)
    site = placement.site.model_dump(exclude_unset=True)
    if price:
        site["price"] = price
    contender: dict[str, Any] = {"name": recipe.name, "command": f"sh {LAUNCH}", "files": list(files)}
    contender |= {"nodes": recipe.nodes, "env": placement.variables()}
    if recipe.use:
        contender["use"] = recipe.use
    elif recipe.image and placement.site.kind == "kubernetes":
        site["image"] = recipe.image
    elif recipe.image:
        contender["image"] = recipe.image
        checkpoints = recipe.settings.get("checkpoints", "")
        if checkpoints.startswith("/"):
            contender["mounts"] = [checkpoints]
    if "token" in recipe.needs and not placement.secret:
        contender["env"][TOKEN] = site.get("env", {}).get(TOKEN, f"<secret:{TOKEN}>")
    workload: dict[str, Any] = {"name": "logged-training", **placement.facts()}
    if recipe.workload == "serve":
        workload = {"name": "llm-serve", "model": recipe.model, **recipe.load}
    study: dict[str, Any] = {
        "workloads": [workload],
        "contenders": [contender],
        "sites": [site],
        "expect": recipe.expect,
    }
    if limit_s := site.get("time") or time_limit_s(recipe, rounds):
        study["budget"] = limit_s
        if placement.site.kind in CLUSTERS:
            site["time"] = limit_s
    document = Document(study | {"rounds": rounds, "timeout": timeout}, recipe.name, folder, {(): recipe.name})
    normalise(document)
    return make_plan(document)
