"""The support matrix: a row for each recipe on each orchestrator."""

from __future__ import annotations

import re
from typing import Any

from evenbench.recipes.catalog import Recipe

Row = dict[str, Any]
SYNONYMS = {"gke": "kubernetes", "k8s": "kubernetes", "helm": "kubernetes", "serving": "serve", "inference": "serve"}
SYNONYMS |= dict.fromkeys(("training", "pretraining"), "pretrain")


def rows_of(recipes: list[Recipe]) -> list[Row]:
    return [
        {"recipe": recipe.name, "gpu": recipe.machine.gpu, "gpus": recipe.gpus, "machine": recipe.machine.name}
        | recipe.model_dump(include={"summary", "workload", "model", "framework", "image", "nodes", "needs"})
        | {"source": recipe.source or None, "differs": recipe.differs or None, "never_run": recipe.has_never_run}
        | {"settings": recipe.settings | recipe.load}
        | {"orchestrator": orchestrator, "verified": recipe.verified.get(orchestrator, "rendered")}
        for recipe in recipes
        for orchestrator in recipe.orchestrators
    ]


def matching(rows: list[Row], **filters: str | None) -> list[Row]:
    """Keep the rows that match every filter.

    Any part of a name matches, in any spelling. The `gpu` filter also matches a machine's name, and where it is the
    whole of either, nothing else: B200 is no GB200, and A4 no A4X.
    """

    def simplified(text: object) -> str:
        return re.sub(r"[^a-z0-9]", "", str(text).lower())

    def names(row: Row, key: str) -> list[str]:
        machines = [row["machine"], row["machine"].removesuffix("-single")] if key == "gpu" else []
        return [simplified(name) for name in (row[key] or "cpu", *machines)]

    for key, given in filters.items():
        wanted = SYNONYMS.get(simplified(given), simplified(given or ""))
        exact = [row for row in rows if key == "gpu" and wanted in names(row, key)]
        rows = exact or [row for row in rows if any(wanted in name for name in names(row, key))]
    return rows
