"""The command line of an image that `evenbench export` made, which runs the study that the image holds."""

from __future__ import annotations

import signal
import sys
import tempfile
from pathlib import Path

import typer

from evenbench.api.runs import complete
from evenbench.cli.output import Json, guarded, print_run
from evenbench.remote.main import opened, planned, read_spec, stop_once
from evenbench.report.live import ConsoleProgress


def main(folder: str, *arguments: str) -> None:
    signal.signal(signal.SIGTERM, stop_once)
    job = Path(folder)
    spec = read_spec(job)

    def run(out: Path | None = None, as_json: Json = False) -> None:
        """Run the study that this image holds."""
        with (
            tempfile.TemporaryDirectory(prefix="evenbench-") as scratch,
            planned(spec, job, Path(scratch, "scripts")) as manifest,
            ConsoleProgress() as progress,
        ):
            finished = complete(opened(spec, manifest, job, out), progress)
        print_run(finished, as_json)
        raise typer.Exit(finished.exit_status)

    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command()(guarded(run))
    app(list(arguments), prog_name="IMAGE")


if __name__ == "__main__":
    main(*sys.argv[1:])
