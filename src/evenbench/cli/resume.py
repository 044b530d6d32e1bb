from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from evenbench.cli.diff import print_bisection
from evenbench.cli.output import Json, consent, print_run
from evenbench.errors import InputError


def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    budget: Annotated[str | None, typer.Option(metavar="TIME", help="More time for open verdicts, such as 5m.")] = None,
    turns: Annotated[str | None, typer.Option(metavar="all", help="Count disturbed turns too, from now on.")] = None,
    as_json: Json = False,
) -> None:
    """Run the trials that an interrupted run or search still lacks, or give a finished one more time."""
    from evenbench.api import bisection, runs
    from evenbench.report.live import ConsoleProgress

    if bisection.is_bisect(run):
        if budget or turns:
            raise InputError(
                "a search keeps its --budget and --turns for all its probes. Start another to change them."
            )
        with ConsoleProgress() as progress:
            asking = partial(consent, progress, "This is paid for, or large:", False)
            found = bisection.resume_bisect(run, yes=asking, progress=progress)
        print_bisection(found, as_json)
    with ConsoleProgress() as progress:
        finished = runs.resume(run, progress, budget=budget, turns=turns)
    print_run(finished, as_json)
    raise typer.Exit(finished.exit_status)
