from __future__ import annotations

import io
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenbench.cli.output import Json, print_runs
from evenbench.errors import InputError


class Format(StrEnum):
    terminal = "terminal"
    json = "json"


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...")],
    form: Annotated[Format | None, Option("--format", case_sensitive=False, show_default=False)] = None,
    as_json: Json = False,
    output: Annotated[Path | None, Option("-o", "--output", metavar="FILE", help="Write to a file.")] = None,
) -> None:
    """Show the results of runs, finished or not."""
    from evenbench.api import open_run

    opened = [open_run(path) for path in runs]
    by_name = form is None and output is not None and output.suffix.lower() == ".json"
    as_json = as_json or by_name or form is Format.json
    if output is None:
        print_runs(opened, as_json)
        return
    if any(output.exists() and output.resolve().is_relative_to(run.path.resolve()) for run in opened):
        raise InputError(f"{output} is in the run's folder, whose files are never overwritten. Choose another.")
    print_runs(opened, as_json, text := io.StringIO())
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text.getvalue(), encoding="utf-8")
