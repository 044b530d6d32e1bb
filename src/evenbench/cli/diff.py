"""`diff` and `bisect`, which take the same command and the same flags."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from evenbench.cli.output import Json, consent, print_json, print_run
from evenbench.errors import EvenbenchError, InputError

if TYPE_CHECKING:
    from evenbench.records.bisections import Bisection

STUDY_SUFFIXES = (".yaml", ".yml", ".json")
Many = list[str] | None
Python = Annotated[str | None, Option(metavar="PATH", help="An environment to use. Nothing is installed.")]
With = Annotated[Many, Option("--with", metavar="PACKAGE", help="Add this to the project's own dependencies.")]
Package = Annotated[str | None, Option(metavar="NAME", help="The versions are releases of this package.")]
Threshold = Annotated[str | None, Option(metavar="3%", help="How much slower it may be, and how much more memory.")]
MemoryThreshold = Annotated[str | None, Option(metavar="5%", help="Another one for memory.")]
AcceptChanges = Annotated[bool, Option("--accept-changes", help="Other results are meant. Judge time and memory.")]
Contenders = Annotated[Many, Option("-c", "--contender", metavar="NAME", help="Only this one of the study's.")]
Settings = Annotated[Many, Option("--set", metavar="KEY=VALUE", help="A setting, as for `run`.")]
Sites = Annotated[Many, Option("--site", metavar="NAME", help="Where to run.")]
Out = Annotated[Path | None, Option(metavar="FOLDER", help="A new folder. By default, one in the cache.")]
Rounds = Annotated[int | None, Option(metavar="N", help="Run this many, whatever they show.")]
Timeout = Annotated[str | None, Option(metavar="10m", help="The longest wait for progress.")]
Turns = Annotated[str | None, Option(metavar="auto|all|off", help="`all` counts disturbed turns too.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Agree to a paid or large launch.")]


class TakesCommand(TyperCommand):
    """Keeps what follows `--` apart, since an optional argument comes before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def diff(
    context: typer.Context,
    words: Annotated[list[str], Argument(metavar="BASE [HEAD] -- COMMAND | STUDY.yaml", show_default=False)],
    python: Python = None,
    packages: With = None,
    package: Package = None,
    threshold: Threshold = None,
    memory_threshold: MemoryThreshold = None,
    accept_changes: AcceptChanges = False,
    contenders: Contenders = None,
    settings: Settings = None,
    sites: Sites = None,
    out: Out = None,
    budget: Annotated[str | None, Option(metavar="10m", help="Time for all trials together.")] = None,
    rounds: Rounds = None,
    timeout: Timeout = None,
    turns: Turns = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Did my change slow it down? Exit with 0 if not, 1 if so, 2 on bad input and 3 if undecided.

    Without HEAD it takes the working tree.
    """
    from evenbench.api import diffs

    base, head, options = _parsed(context, words)
    with _working(yes) as hooks:
        finished = diffs.diff(base, head, out=out, **options, **hooks)
    print_run(finished, as_json)
    raise typer.Exit(finished.exit_status)


def bisect(
    context: typer.Context,
    words: Annotated[list[str], Argument(metavar="GOOD BAD -- COMMAND | STUDY.yaml", show_default=False)],
    python: Python = None,
    packages: With = None,
    package: Package = None,
    threshold: Threshold = None,
    memory_threshold: MemoryThreshold = None,
    accept_changes: AcceptChanges = False,
    contenders: Contenders = None,
    settings: Settings = None,
    sites: Sites = None,
    out: Out = None,
    budget: Annotated[str | None, Option(metavar="5m", help="Time for each probe.")] = None,
    rounds: Rounds = None,
    timeout: Timeout = None,
    turns: Turns = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Find the first commit that is slower or changes the results. The same command goes on after a stop."""
    from evenbench.api import bisection

    good, bad, options = _parsed(context, words)
    with _working(yes) as hooks:
        found = bisection.bisect(good, bad or "HEAD", out=out, **options, **hooks)
    print_bisection(found, as_json)


def print_bisection(found: Bisection, as_json: bool) -> None:
    from evenbench.report.bisection import conclusion
    from evenbench.report.text import make_console, plain, say
    from evenbench.util.files import shell_path

    console = make_console(stderr=as_json)
    headline, *lines = conclusion(found)
    say(console, f"\n{headline}", "bold yellow" if found.exit_status else "bold")
    for line in lines:
        console.print(plain(line))
    say(console, f"\nEach probe's run and report: {shell_path(Path(found.path, 'probes'))}", "dim")
    if as_json:
        print_json(found.model_dump(mode="json"))
    raise typer.Exit(found.exit_status)


def _parsed(context: typer.Context, words: list[str]) -> tuple[str, str | None, dict[str, Any]]:
    """Return the versions, and what to run at each."""
    options = {key: value for key, value in context.params.items() if key not in ("words", "out", "yes", "as_json")}
    options = {key: value for key, value in options.items() if value is not None}
    command = context.meta["command"]
    versions = list(words)
    if not command and versions[1:] and versions[-1].lower().endswith(STUDY_SUFFIXES):
        command = [versions.pop()]
    if len(versions) > 2:
        example = f"evenbench {context.info_name} {versions[0]} -- python train.py"
        raise InputError(f"put -- between the versions and the command, as in: {example}")
    first, second = versions[0], versions[1] if versions[1:] else None
    if len(command) != 1:
        return first, second, options | {"command": command}
    is_study = command[0].lower().endswith(STUDY_SUFFIXES) and (" " not in command[0] or Path(command[0]).is_file())
    return first, second, options | {"study" if is_study else "command": command[0]}


@contextmanager
def _working(yes: bool) -> Iterator[dict[str, Any]]:
    """Show progress. No error may exit with 1, which says that the change is at fault."""
    from evenbench.report.live import ConsoleProgress

    try:
        with ConsoleProgress() as progress:
            yield {"progress": progress, "yes": partial(consent, progress, "This is paid for, or large:", yes)}
    except (EvenbenchError, OSError) as error:
        raise InputError(str(error)) from None
