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
    from evenbench.analysis.runs import Analysis
    from evenbench.api.runs import Run
    from evenbench.report.live import ConsoleProgress

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and all else to stderr.")]
Arguments = ParamSpec("Arguments")


def guarded(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Turn expected errors into a message and an exit status."""

    @functools.wraps(command)
    def run_guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except KeyboardInterrupt as interruption:
            note(f"Interrupted. {interruption}", "yellow")
            raise typer.Exit(130) from None
        except EvenbenchError as error:
            note(f"error: {error}", "red")
            raise typer.Exit(error.exit_status) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            note(f"error: {error}. Check the path, its permissions and the free space.", "red")
            raise typer.Exit(1) from None

    return run_guarded


def consent(progress: ConsoleProgress, warning: str, yes: bool, actions: list[str]) -> bool:
    with progress.paused():
        note(warning, "bold")
        for action in actions:
            note(f"  {action}".replace("\n", "\n      "))
        if yes or not (sys.stdin and sys.stdin.isatty()):
            return yes
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def print_run(run: Run, as_json: bool) -> None:
    from evenbench.report.terminal import print_report
    from evenbench.report.text import make_console
    from evenbench.shapes import report_of

    if as_json:
        print_json(results_document(run.analysis))
    else:
        print_report(make_console(), report_of(run.analysis))
    print_paths(run, as_json)


def print_paths(run: Run, to_stderr: bool) -> None:
    from evenbench.report.text import make_console, say
    from evenbench.store.run_folder import ACCEPTANCE, REPORT
    from evenbench.util.files import shell_path

    console = make_console(stderr=to_stderr)
    say(console, f"\nRun folder: {shell_path(run.path)}", "dim")
    if (run.path / REPORT).exists():
        say(console, f"Report: {shell_path(run.path / REPORT)}")
    if (run.path / ACCEPTANCE).exists():
        say(console, f"For your provider: {shell_path(run.path / ACCEPTANCE)}")


def results_document(analysis: Analysis) -> dict[str, object]:
    runs = dict.fromkeys(str(run.known_as) for run in analysis.runs)
    return {**analysis.results.model_dump(mode="json"), "runs": list(runs)}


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


def note(text: str, style: str = "dim") -> None:
    from evenbench.report.text import make_console, say

    say(make_console(stderr=True), text.rstrip(), style)
