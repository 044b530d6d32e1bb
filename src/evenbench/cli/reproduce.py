from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from evenbench.cli.output import Json, consent, print_json, print_paths, results_document


def reproduce(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder or a zip file.")],
    yes: Annotated[bool, Option("--yes", "-y", help="Run the commands of a run from elsewhere unasked.")] = False,
    out: Annotated[Path | None, Option(metavar="RUN", help="A new folder. By default, one under runs/.")] = None,
    data: Annotated[Path | None, Option(metavar="PATH", help="Where the run's own data now lies.")] = None,
    as_json: Json = False,
) -> None:
    """Run a run again from its own locks and scripts, and say which verdicts held."""
    from evenbench.api import reproduction
    from evenbench.records import Record
    from evenbench.report.changes import print_repeats
    from evenbench.report.live import ConsoleProgress
    from evenbench.report.terminal import print_report
    from evenbench.report.text import make_console
    from evenbench.shapes import report_of

    warning = "This run comes from elsewhere. Reproducing it runs the following, with your rights:"
    with ConsoleProgress() as progress:
        found = reproduction.reproduce(
            run, out, yes=partial(consent, progress, warning, yes), data=data, progress=progress
        )
    if as_json:
        lists: dict[str, Sequence[Record]] = {"verdicts": found.verdicts, "changes": found.changes}
        dumped = {key: [item.model_dump(mode="json") for item in items] for key, items in lists.items()}
        print_json(results_document(found.run.analysis) | {"held": found.held} | dumped)
    else:
        console = make_console()
        print_report(console, report_of(found.run.analysis))
        print_repeats(console, found.verdicts, found.changes)
    print_paths(found.run, as_json)
    # A diff that failed then is reproduced by failing now.
    raise typer.Exit(0 if found.held and (found.run.ok or found.run.diff) else 1)
