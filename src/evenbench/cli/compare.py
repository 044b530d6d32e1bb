from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from evenbench.cli.output import Json, print_json
from evenbench.errors import InputError


def compare(
    old: Annotated[Path, Argument(metavar="OLD_RUN")],
    new: Annotated[Path, Argument(metavar="NEW_RUN")],
    threshold: Annotated[str, Option(metavar="5%", help="Time and memory may grow by this much.")] = "5%",
    memory_threshold: Annotated[str | None, Option(metavar="5%", help="Another one for memory.")] = None,
    quality_threshold: Annotated[str, Option(metavar="1%", help="How much worse quality may get.")] = "1%",
    drift: Annotated[
        str | None, Option(metavar="7.5%", help="How far time and memory wander between runs here, at least.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Exit with 1 if the data shows a regression in time, memory or quality, and with 2 if it can't tell."""
    from evenbench.api import reading
    from evenbench.report.changes import print_regressions
    from evenbench.report.text import make_console

    found = reading.compare(
        old,
        new,
        _share(threshold, "--threshold"),
        memory_threshold=None if memory_threshold is None else _share(memory_threshold, "--memory-threshold"),
        quality_threshold=_share(quality_threshold, "--quality-threshold"),
        drift=None if drift is None else _share(drift, "--drift"),
    )
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print_regressions(make_console(), found)
    raise typer.Exit(found.exit_status)


def _share(text: str, flag: str) -> float:
    is_percent = text.strip().endswith("%")
    try:
        share = float(text.strip().removesuffix("%")) / (100 if is_percent else 1)
    except ValueError:
        share = -1
    # A bare 5 could be 5% or 500%.
    if not 0 <= share < (1000 if is_percent else 1):
        raise InputError(f"{flag}: {text!r} is not a share. Write it as 5% or as 0.05.")
    return share
