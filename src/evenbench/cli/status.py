from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from evenbench.cli.output import Json, print_json, print_table

Run = Annotated[Path, Argument(metavar="RUN")]


def status(run: Run, as_json: Json = False) -> None:
    """Say how a run stands on each of its sites, and bring their new records back."""
    from evenbench.api import runs

    _print(runs.status(run), as_json)


def cancel(
    run: Run,
    sites: Annotated[list[str] | None, Option("--site", metavar="NAME", help="By default, all.")] = None,
    as_json: Json = False,
) -> None:
    """Stop a run's jobs, keep their finished trials, and leave nothing on the sites."""
    from evenbench.api import runs

    statuses = runs.cancel(run, sites or ())
    _print(statuses, as_json)
    raise typer.Exit(int(any(site["state"] == "lost" for site in statuses)))


def _print(statuses: list[dict[str, Any]], as_json: bool) -> None:
    from evenbench.records import FORMAT

    if as_json:
        print_json({"format": FORMAT, "sites": statuses})
    else:
        keys = ("site", "kind", "state", "trials", "job", "words")
        rows = [["–" if site[key] is None else site[key] for key in keys] for site in statuses]
        print_table((*keys[:-1], ""), rows)
