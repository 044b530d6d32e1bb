from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evenbench.errors import InputError

PACKAGE = Path(__file__).parents[1]


def init(
    path: Annotated[Path, Argument(metavar="[FILE | FOLDER]", show_default=False)] = Path(),
    trial: Annotated[
        bool, Option("--trial", help="Write trial.py, for a script that must not depend on evenbench.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Write a commented starter study, study.yaml."""
    from evenbench.store.destinations import check_output_file
    from evenbench.util.files import shell_path, write_atomically

    source = PACKAGE / ("trial.py" if trial else "study/starter.yaml")
    name = "trial.py" if trial else "study.yaml"
    target = path / name if path.is_dir() or not path.suffix else path
    if target.exists() and not force:
        raise InputError(f"{target} exists. Give another name, or --force to overwrite it.")
    check_output_file(target, [source])
    write_atomically(target, source.read_bytes())
    next_step = f"Use it with `import {target.stem}`." if trial else f"Next: evenbench run {shell_path(target)}"
    print(f"Wrote {shell_path(target)}. {next_step}")
