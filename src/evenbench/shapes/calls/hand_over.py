"""Leaves the recommended runtime's files in the run, with the lines that load them."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from jinja2 import StrictUndefined, Template

from evenbench.envs.catalog import definitions
from evenbench.models import hub
from evenbench.records.plan import Contender
from evenbench.shapes.calls.artefacts import Artefact
from evenbench.shapes.calls.models import Model
from evenbench.system import machine

LOADER = "load.py"


def hand_over(model: Model, contender: Contender, artefact: Artefact, folder: Path) -> list[str]:
    for file in artefact.files:
        assert artefact.file
        copy = folder / os.path.relpath(file, artefact.file.parent)
        copy.parent.mkdir(exist_ok=True, parents=True)
        shutil.copyfile(file, copy)
    name = artefact.file.name if artefact.file else ""
    beside_it = f"str(Path(__file__).with_name({name!r}))"
    header = "from pathlib import Path\n" if name else ""
    (folder / LOADER).write_text(f"{header}{_loading(model, contender, beside_it)}\n", encoding="utf-8")
    return _loading(model, contender, repr(str(folder / name))).splitlines()


def _loading(model: Model, contender: Contender, file: str) -> str:
    """Fill in the runner's template. The user's names go in as Python's literals, so they stay text."""
    params = model.params
    runner = definitions()[contender.use or ""]
    template = Template(
        (runner.folder / "loading.py.jinja").read_text(encoding="utf-8"), trim_blocks=True, undefined=StrictUndefined
    )
    config = hub.config(model.source["path"]) if params["kind"] == "transformers" else {}
    architecture = (config.get("architectures") or [""])[0]
    is_usual = architecture.isidentifier() and not config.get("auto_map")
    name = params["file"] or params["model"].partition("@")[0]
    if Path(name).is_relative_to(model.source["folder"]):  # On a site that folder is a copy, which does not last.
        name = os.path.join(os.curdir, os.path.relpath(name, model.source["folder"]))
    revision = None if params["file"] else Path(model.source["path"]).name  # The commit that was checked.
    lines: str = template.render(
        use=contender.use,
        file=file,
        kind=params["kind"],
        model=repr(name),
        folder=repr(str(Path(name).parent)),
        is_local=bool(params["file"]),
        revision=repr(revision) if revision else None,
        function=repr(params.get("function")),
        seed=model.seed,
        architecture=architecture if is_usual else "AutoModel",
        remote_code=params["remote_code"],
        device=contender.device,
        precision=contender.precision,
        threads=len(machine.usable_cores()[: contender.threads]),
        layout=contender.params["layout"],
        autotune=contender.params["autotune"],
        inputs=ascii(model.reference.facts["shapes"]),
    )
    return lines.strip()
