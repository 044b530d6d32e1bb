from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenbench.cli.output import Json, note, print_json, print_table
from evenbench.errors import InputError


def project(
    run: Annotated[Path, Argument(metavar="RUN", help="One of llm-pretrain, with checkpoints and a failure.")],
    nodes: Annotated[int, Option(metavar="N", min=1, max=10**7, help="Of the job that is planned.")],
    mtbf: Annotated[str, Option(metavar="90d", help="The mean time between failures of one node.")],
    as_json: Json = False,
) -> None:
    """Project goodput, cost and the best checkpoint interval for a larger job."""
    from evenbench.api.runs import open_run
    from evenbench.records import FORMAT
    from evenbench.shapes.restartable.projection import projections
    from evenbench.util.units import format_seconds, format_usd, parse_duration

    try:
        seconds = parse_duration(mtbf)
    except ValueError as error:
        raise InputError(f"--mtbf: {error}.") from None
    found = projections(open_run(run).analysis, nodes, seconds)
    if as_json:
        print_json({"format": FORMAT, "source": "projected", "projections": list(map(asdict, found))})
        return
    rows = []
    for projection in found:
        cost = projection.best_cost_per_billion_tokens_usd
        rows.append(
            (
                projection.contender,
                f"{projection.goodput_fraction:.1%}",
                f"{format_seconds(projection.best_interval_s)} ({projection.best_interval_steps:,} steps)",
                f"{projection.best_goodput_fraction:.1%}",
                format_usd(cost) if cost else "no price",
            )
        )
    print_table(("projected", "goodput as run", "best interval", "goodput then", "per B tokens then"), rows)
    note(
        f"A projection, not a measurement: {nodes:,} nodes fail every {format_seconds(seconds / nodes)} on average. It "
        "takes steps, saves and restarts to last as long as in this run, and each node to do as much."
    )
