from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from evenbench.cli.completion import contender_names
from evenbench.cli.diff import Many, Python, Settings, Timeout, Turns, Yes
from evenbench.cli.output import Json, consent, print_run
from evenbench.errors import InputError


def tune(
    context: typer.Context,
    words: Annotated[
        Many,
        Argument(
            metavar="MODEL | llm-serve | -- COMMAND",
            help="A model is a Hugging Face id, an ONNX file or FILE.py:FUNCTION.",
            show_default=False,
        ),
    ] = None,
    objective: Annotated[
        str | None, Option("--for", metavar="latency|throughput|cost", help="What a model is tuned for.")
    ] = None,
    max_p99: Annotated[str | None, Option(metavar="20ms", help="A limit on a model's 99th percentile.")] = None,
    max_memory: Annotated[str | None, Option(metavar="2GB", help="A limit on peak memory.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="The steps of a script's real job.")] = None,
    use: Annotated[
        str | None,
        Option(metavar="NAME", help="Run the script in this built-in environment.", autocompletion=contender_names),
    ] = None,
    python: Python = None,
    packages: Annotated[Many, Option("--with", metavar="PACKAGE", help="Add this to the environment.")] = None,
    contenders: Annotated[
        Many,
        Option(
            "-c",
            "--contender",
            metavar="RUNTIME",
            help="Try only these, or this engine.",
            autocompletion=contender_names,
        ),
    ] = None,
    settings: Settings = None,
    sites: Annotated[Many, Option("--site", metavar="NAME", help="Where to run.")] = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="A new folder. By default, under runs/.")] = None,
    budget: Annotated[str | None, Option(metavar="5m", help="Time for the search and its confirmation.")] = None,
    timeout: Timeout = None,
    turns: Turns = None,
    price: Annotated[str | None, Option(metavar="PRICE", help="US dollars an hour, or CLOUD/INSTANCE.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Find the fastest way to run a model, a PyTorch training script or a server, at the same results."""
    from evenbench.api import tuning
    from evenbench.report.live import ConsoleProgress

    if words and len(words) > 1:
        raise InputError(f"give one model, or put -- before a command, as in: evenbench tune -- {' '.join(words)}")
    options = {key: value for key, value in context.params.items() if key not in ("words", "out", "yes", "as_json")}
    options = {key: value for key, value in options.items() if value is not None}
    command = context.meta["command"]
    with ConsoleProgress() as progress:
        finished = tuning.tune(
            words[0] if words else None,
            command[0] if len(command) == 1 else command,  # One word is a shell line.
            out=out,
            yes=partial(consent, progress, "This run is paid for, or large:", yes),
            progress=progress,
            **options,
        )
    print_run(finished, as_json)
    raise typer.Exit(finished.exit_status)
