from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenbench.cli.output import Json, print_run

Text = str | None
Count = int | None


def analyze(
    logs: Annotated[list[Path], Argument(metavar="LOG...", help="Each file or folder is one job.")],
    steps: Annotated[Text, Option(metavar="A:B", help="Both included. By default, all after the warm-up.")] = None,
    model: Annotated[Text, Option(metavar="NAME", help="Such as llama-3.1-70b, or a config.json.")] = None,
    accelerator: Annotated[Text, Option(metavar="NAME", help="Such as H100.")] = None,
    devices: Annotated[Count, Option(metavar="N", help="Of the whole job.")] = None,
    batch_size: Annotated[Count, Option(metavar="N", help="Sequences in one step of the whole job.")] = None,
    sequence_length: Annotated[Count, Option(metavar="N", help="In tokens.")] = None,
    precision: Annotated[Text, Option(metavar="P", help="Of the matrix products, such as bf16, fp8 or fp4.")] = None,
    flops_per_sample: Annotated[float | None, Option(metavar="F", help="In place of --model.")] = None,
    peak_tflops: Annotated[float | None, Option(metavar="T", help="Of one device, in place of the table's.")] = None,
    price: Annotated[Text, Option(metavar="PRICE", help="US dollars an hour, or CLOUD/INSTANCE.")] = None,
    nodes: Annotated[Count, Option(metavar="N", help="By which the price is multiplied.")] = None,
    join: Annotated[bool, Option("--join", help="All the files are one job's: its ranks' or attempts'.")] = False,
    out: Annotated[Path | None, Option(metavar="RUN", help="A new folder. By default, one under runs/.")] = None,
    as_json: Json = False,
) -> None:
    """Get step time, MFU, goodput and cost from a training log, or read a serving benchmark's results."""
    flags = {key: value for key, value in locals().items() if key != "as_json"}

    from evenbench.api import log_import
    from evenbench.report.live import ConsoleProgress

    with ConsoleProgress() as progress:
        run = log_import.analyze(**flags, progress=progress)
    print_run(run, as_json)
