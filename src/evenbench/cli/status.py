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

    _print(statuses := runs.cancel(run, sites or ()), as_json)
    raise typer.Exit(int(any(one["state"] == "lost" for one in statuses)))


def _print(statuses: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json({"format": 1, "sites": statuses})
    else:
        keys = ("site", "kind", "state", "trials", "job", "words")
        print_table((*keys[:-1], ""), (["–" if one[key] is None else one[key] for key in keys] for one in statuses))
