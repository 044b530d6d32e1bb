"""The command line. Commands import what they need when called, so that `--help` is quick."""

from __future__ import annotations

import io
import signal
import sys
from typing import Annotated

import typer

from evenbench import __version__
from evenbench.cli import (
    analyze,
    check_plugin,
    compare,
    data,
    diff,
    doctor,
    env,
    export,
    exports,
    init,
    listing,
    load,
    pack,
    project,
    recipe,
    report,
    reproduce,
    resume,
    run,
    schema,
    score,
    status,
    tune,
)
from evenbench.cli.help import CommandsByJob
from evenbench.cli.output import guarded

app = typer.Typer(
    cls=CommandsByJob,
    help="Compare ML frameworks on work that is checked to be the same.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 80},
)
app.command()(guarded(run.run))
app.command(cls=diff.TakesCommand)(guarded(diff.diff))
app.command(cls=diff.TakesCommand)(guarded(diff.bisect))
app.command(cls=diff.TakesCommand)(guarded(tune.tune))
app.command()(guarded(resume.resume))
app.command()(guarded(status.status))
app.command()(guarded(status.cancel))
app.command()(guarded(report.report))
app.command()(guarded(compare.compare))
app.command()(guarded(reproduce.reproduce))
app.command()(guarded(pack.pack))
app.command()(guarded(load.load))
app.command()(guarded(analyze.analyze))
app.command()(guarded(project.project))
app.command()(guarded(score.score))
app.command()(guarded(export.export))
app.command("list")(guarded(listing.list_installed))
app.command()(guarded(init.init))
app.command()(guarded(doctor.doctor))
app.command()(guarded(schema.schema))
app.command()(guarded(check_plugin.check_plugin))
app.add_typer(recipe.app, name="recipe")
app.add_typer(env.app, name="env")
app.add_typer(data.app, name="data")
app.add_typer(exports.app, name="exports")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"evenbench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    # All three signals raise KeyboardInterrupt, so that one path cleans up.
    # A hang-up that `nohup` ignores stays ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    app(prog_name="evenbench")
