from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from evenbench.cli.completion import contender_names, workloads_and_studies
from evenbench.cli.output import Json, consent, print_json, print_run

Many = list[str] | None


def run(
    study: Annotated[
        Many,
        Argument(
            metavar="[STUDY.yaml | WORKLOAD...]",
            help="`evenbench list` names the workloads.",
            show_default=False,
            autocompletion=workloads_and_studies,
        ),
    ] = None,
    contenders: Annotated[
        Many,
        Option(
            "-c",
            "--contender",
            metavar="NAME",
            help="A contender. The first is the baseline.",
            autocompletion=contender_names,
        ),
    ] = None,
    commands: Annotated[Many, Option("--cmd", metavar="COMMAND", help="A shell command to compare.")] = None,
    settings: Annotated[
        Many, Option("--set", metavar="KEY=VALUE", help="A setting, or CONTENDER.KEY=VALUE. [a,b] sweeps.")
    ] = None,
    sites: Annotated[Many, Option("--site", metavar="NAME", help="Where to run. The first has the baseline.")] = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="A new folder, s3:// or gs://. By default, under runs/.")
    ] = None,
    budget: Annotated[str | None, Option(metavar="5m", help="Time for all trials together.")] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Run this many. 0 only checks the work.")] = None,
    timeout: Annotated[str | None, Option(metavar="10m", help="The longest wait for progress.")] = None,
    turns: Annotated[str | None, Option(metavar="auto|all|off", help="`all` counts disturbed turns too.")] = None,
    price: Annotated[str | None, Option(metavar="PRICE", help="US dollars an hour, or CLOUD/INSTANCE.")] = None,
    profile: Annotated[bool, Option("--profile", help="Also save each framework's profiler trace.")] = False,
    largest_batch: Annotated[bool, Option("--largest-batch", help="Also find the largest batch that fits.")] = False,
    no_attach: Annotated[bool, Option("--no-attach", help="Leave the commands' Python unhooked.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and install and run nothing.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Agree to a paid or large launch.")] = False,
    as_json: Json = False,
) -> None:
    """Check that contenders do the same work, then time and rank them."""
    from evenbench.study.plan import make_plan
    from evenbench.study.request import Request, document_for

    flags: dict[str, object] = {"profile": profile or None, "largest_batch": largest_batch or None}
    flags |= {"budget": budget, "rounds": rounds, "timeout": timeout, "turns": turns, "price": price}
    flags["attach"] = False if no_attach else None
    request = Request(study or (), contenders or (), commands or (), settings or (), sites or (), flags)
    plan = make_plan(document_for(request))

    from evenbench.api.runs import run_plan
    from evenbench.pipeline.local_run import manifest_for
    from evenbench.pipeline.schedule import budget_of, expected_trials
    from evenbench.records import FORMAT
    from evenbench.report.live import ConsoleProgress
    from evenbench.report.plan import print_plan
    from evenbench.report.text import make_console

    if dry_run:
        trials = {comparison.id: expected_trials(plan, comparison) for comparison in plan.comparisons}
        scripts: dict[str, str] = {}
        costs: list[str] = []
        if plan.sites:
            from evenbench.remote.sites import dispatch, nodes, offers

            plan = nodes.spread(plan)
            scripts = dispatch.scripts(manifest_for(plan))
            costs = offers.offers(plan)
        if as_json:
            counts = {name: expected.counts for name, expected in trials.items()}
            planned = {"plan": plan.model_dump(mode="json"), "trials": counts, "scripts": scripts}
            print_json({"format": FORMAT, "results": [], **planned})
        else:
            print_plan(make_console(), plan, trials, budget_of(plan), scripts, costs)
        return
    with ConsoleProgress() as progress:
        finished = run_plan(plan, out, progress, partial(consent, progress, "This run is paid for, or large:", yes))
    print_run(finished, as_json)
    raise typer.Exit(finished.exit_status)
