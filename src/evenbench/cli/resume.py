from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from evenbench.cli.output import Json, print_run


def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    budget: Annotated[str | None, typer.Option(metavar="TIME", help="More time for open verdicts, such as 5m.")] = None,
    as_json: Json = False,
) -> None:
    """Run the trials that an interrupted run still lacks, or give a finished one more time."""
    from evenbench.api import runs
    from evenbench.report.live import ConsoleProgress

    with ConsoleProgress() as progress:
        finished = runs.resume(run, progress, budget=budget)
    print_run(finished, as_json)
    raise typer.Exit(0 if finished.ok else 1)
