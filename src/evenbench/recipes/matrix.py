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
        {"recipe": recipe.name, "gpu": recipe.machine.gpu, "machine": recipe.machine.name}
        | recipe.model_dump(include={"summary", "workload", "model", "framework", "image", "nodes", "needs"})
        | {"settings": recipe.settings | recipe.load}
        | {"orchestrator": orchestrator, "verified": recipe.verified.get(orchestrator, "rendered")}
        for recipe in recipes
        for orchestrator in recipe.orchestrators
    ]


def matching(rows: list[Row], **filters: str | None) -> list[Row]:
    """Keep the rows that match every filter.

    Any part of a name matches, in any spelling. The `gpu` filter also matches a machine's name.
    """

    def simplified(text: object) -> str:
        return re.sub(r"[^a-z0-9]", "", str(text).lower())

    for key, given in filters.items():
        wanted = SYNONYMS.get(simplified(given), simplified(given or ""))
        rows = [
            row
            for row in rows
            if wanted in simplified(row[key] or "cpu") or (key == "gpu" and wanted in simplified(row["machine"]))
        ]
    return rows
