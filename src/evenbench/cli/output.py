"""What all commands print alike: results, tables and errors."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import IO, TYPE_CHECKING, Annotated, ParamSpec

import typer

from evenbench.errors import EvenbenchError

if TYPE_CHECKING:
    from evenbench.api import Run

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and all else to stderr.")]
Arguments = ParamSpec("Arguments")


def guarded(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Turn expected errors into a message and an exit status."""

    @functools.wraps(command)
    def run_guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except KeyboardInterrupt as interruption:
            _complain(f"Interrupted. {interruption}", "yellow")
            raise typer.Exit(130) from None
        except EvenbenchError as error:
            _complain(f"error: {error}", "red")
            raise typer.Exit(error.exit_status) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            _complain(f"error: {error}. Check the path, its permissions and the free space.", "red")
            raise typer.Exit(1) from None

    return run_guarded


def print_runs(runs: Sequence[Run], as_json: bool, file: IO[str] | None = None) -> None:
    from evenbench.files import shell_path
    from evenbench.report.terminal import print_results
    from evenbench.report.text import make_console, say

    if as_json:
        document = {**runs[0].analysis.model_dump(mode="json"), "runs": [str(run.path) for run in runs]}
        document["complete"] = all(run.analysis.complete for run in runs)
        for key in ("results", "comparisons", "warnings"):
            document[key] = [item for run in runs for item in run.analysis.model_dump(mode="json")[key]]
        print_json(document, file)
        return
    console = make_console(file=file)
    for run in runs:
        print_results(console, run.analysis, run.manifest.machine)
        say(console, f"\nRun folder: {shell_path(run.path)}", "dim")


def print_json(document: object, file: IO[str] | None = None) -> None:
    print(json.dumps(document, indent=2), file=file or sys.stdout)


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.table import Table

    from evenbench.report.text import make_console, plain

    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(titles))
    for index, title in enumerate(titles):
        table.add_column(title, style="" if index else "cyan", no_wrap=not index, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    make_console().print(table)


def _complain(text: str, style: str) -> None:
    from evenbench.report.text import make_console, say

    say(make_console(stderr=True), text.strip(), style)
