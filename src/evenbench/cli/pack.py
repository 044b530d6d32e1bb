from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenbench.cli.output import note


def pack(
    run: Annotated[Path, Argument(metavar="RUN")],
    output: Annotated[Path, Option("-o", "--output", metavar="FOLDER | FILE.zip", help="A new one.")],
    small: Annotated[bool, Option("--small", help="Leave out locks, traces and the logs of sound trials.")] = False,
    with_changes: Annotated[bool, Option("--with-changes", help="Keep a working tree's uncommitted files.")] = False,
    with_model: Annotated[bool, Option("--with-model", help="Keep a model's weights, inputs and exports.")] = False,
) -> None:
    """Copy a run for publishing, with your name and those of your folders taken out."""
    from evenbench.store import public_copy
    from evenbench.store.run_folder import RunFolder
    from evenbench.util.files import shell_path, size_of
    from evenbench.util.units import format_bytes

    for name in public_copy.pack(RunFolder(run), output, small, with_changes, with_model):
        note(f"warning: {name} was left out: it may name one of your folders, and is no text.", "yellow")
    size = output.stat().st_size if output.is_file() else size_of(output)
    note(f"Wrote {shell_path(output)} ({format_bytes(size)})", "")
