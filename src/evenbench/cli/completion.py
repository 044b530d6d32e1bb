"""The names that a shell offers at Tab. Typer keeps those that begin with what was typed."""

from __future__ import annotations

import glob


def workloads_and_studies(incomplete: str) -> list[str]:
    from evenbench.workloads import workloads

    paths = glob.glob(f"{glob.escape(incomplete)}*.y*ml") + glob.glob(f"{glob.escape(incomplete)}*/*.y*ml")
    return [*workloads(), *sorted(paths)]


def contender_names() -> list[str]:
    from evenbench.envs.catalog import definitions

    return list(definitions())


def dataset_names() -> list[str]:
    from evenbench.datasets import datasets

    return list(datasets())


def recipe_names() -> list[str]:
    from evenbench.recipes.catalog import built_in

    return built_in()
