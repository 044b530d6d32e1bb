from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenbench.cli.output import note

Many = list[str] | None


def export(
    study: Annotated[list[str], Argument(metavar="STUDY.yaml | WORKLOAD...")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder.")] = Path("image"),
    contenders: Annotated[Many, Option("-c", "--contender", metavar="NAME", help="As for `run`.")] = None,
    settings: Annotated[Many, Option("--set", metavar="KEY=VALUE", help="As for `run`.")] = None,
    base: Annotated[
        str, Option(metavar="IMAGE", help="Any with Python 3.11 or newer.")
    ] = "docker.io/library/python:3.12",
    gpu: Annotated[bool, Option("--gpu", help="Install for NVIDIA GPUs.")] = False,
) -> None:
    """Write a Containerfile whose image holds a study, with its environments and data."""
    from evenbench.pipeline.local_run import manifest_for
    from evenbench.remote.sites.export import export
    from evenbench.report.live import ConsoleProgress
    from evenbench.study.plan import make_plan
    from evenbench.study.request import Request, document_for
    from evenbench.util.files import shell_path

    document = document_for(Request(study, contenders or (), settings=settings or (), sites=["local"]))
    document.data["sites"] = [{"name": "container", "kind": "kubernetes", "image": base, "gpus": int(gpu)}]
    document.mark(("sites",), "--base")
    with ConsoleProgress() as progress:
        export(manifest_for(make_plan(document)), out, progress)
    note(f"Wrote {shell_path(out / 'Containerfile')}. To build and run it:", "")
    note(f'  podman build -t study {shell_path(out)}\n  podman run --rm -v "$PWD:/out" study', "")
