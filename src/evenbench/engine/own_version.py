"""What a trial of a contender from git is told, so that it finds its own checkout."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from evenbench.envs import Environment
from evenbench.errors import EvenbenchError
from evenbench.projects.checkouts import Checkout
from evenbench.projects.git import LOCATING_VARIABLES
from evenbench.projects.metadata import Project
from evenbench.util import cache
from evenbench.util.files import short_hash


def lead_to_checkout(env: dict[str, str], checkout: Checkout, environment: Environment | None) -> dict[str, Any]:
    """Change a trial's variables, and return what its job file says of the project."""
    for name in (*LOCATING_VARIABLES, "PWD"):
        env.pop(name, None)
    if checkout.installed:
        env["PATH"] = os.pathsep.join([str(checkout.installed / "bin"), env.get("PATH", os.defpath)])
    if environment and not environment.image:
        # Or `uv run` and `poetry run` would build an environment of their own in every trial.
        prefix = str(environment.python.parents[1])
        env |= {"UV_NO_SYNC": "1", "UV_PROJECT_ENVIRONMENT": prefix, "VIRTUAL_ENV": prefix}
    # PyTorch tells these builds apart by their names alone.
    extensions = checkout.entry.path / "torch_extensions" / short_hash(environment and str(environment.python))
    extensions.mkdir(parents=True, exist_ok=True)
    env["TORCH_EXTENSIONS_DIR"] = str(extensions)
    folder, names = checkout.project, []
    with suppress(EvenbenchError):
        folder = next((project.folder for project in checkout.packages), folder)
        names = [project.name for project in (Project(checkout.project), *checkout.packages)]
    return {
        "checkout": checkout.root,
        "repository": checkout.source.repository,
        "folders": list(dict.fromkeys([checkout.project, folder])),
        "names": names,
        "installed": checkout.installed,
        "cache": os.path.realpath(cache.home()),
    }
