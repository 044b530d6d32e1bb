from __future__ import annotations

import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from evenbench.cli.output import Json, print_json

if TYPE_CHECKING:
    from evenbench.api.conformance.outcomes import Outcome

STYLES = {"pass": "green", "fail": "red", "skip": "yellow"}


def check_plugin(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME...]", help="Their packages; by default all.", show_default=False)
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="For the workloads that have this setting.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that installed plug-ins keep the contract."""
    from evenbench.api.conformance import check_plugins
    from evenbench.records import FORMAT
    from evenbench.report.live import ConsoleProgress

    # What a plug-in prints must not mix with the outcomes.
    with ConsoleProgress() as progress, redirect_stdout(sys.stderr):
        outcomes = list(check_plugins(names or [], settings or [], progress))
    is_ok = all(outcome.status != "fail" for outcome in outcomes)
    if as_json:
        print_json({"format": FORMAT, "ok": is_ok, "checks": [asdict(outcome) for outcome in outcomes]})
    else:
        _print_outcomes(outcomes)
    raise typer.Exit(0 if is_ok else 1)


def _print_outcomes(outcomes: list[Outcome]) -> None:
    from evenbench.report.text import make_console, say

    console = make_console()
    for package in dict.fromkeys(outcome.package for outcome in outcomes):
        say(console, package, "bold")
        for outcome in outcomes:
            if outcome.package == package:
                say(console, f"  {outcome.status}  {outcome.subject}: {outcome.check}", STYLES[outcome.status])
                for detail in filter(None, (outcome.cause, outcome.next_step)):
                    say(console, f"        {detail}")
    counts = Counter(outcome.status for outcome in outcomes)
    say(console, f"\n{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped.")
