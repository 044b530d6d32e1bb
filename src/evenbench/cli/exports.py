from __future__ import annotations

from typing import Annotated

import typer
from typer import Argument, Option

from evenbench.cli.cached import remove_entries
from evenbench.cli.output import Json, guarded, note, print_json, print_table
from evenbench.models import EXPORTS

app = typer.Typer(help="List and remove what was made from your models.", no_args_is_help=True)


@app.command("list")
@guarded
def list_cached(as_json: Json = False) -> None:
    """List the cached exports, and the inputs and answers that check them."""
    from evenbench.records import FORMAT
    from evenbench.util import cache
    from evenbench.util.files import size_of
    from evenbench.util.units import format_bytes

    found = [
        (entry.name, size_of(entry.path), (entry.description() or {}).get("what", "unfinished"))
        for entry in cache.entries(EXPORTS)
    ]
    if as_json:
        listed = [{"name": name, "bytes": size, "about": about} for name, size, about in found]
        print_json({"format": FORMAT, "exports": listed})
    elif found:
        print_table(
            ("export", "size", "what it is"), ((name, format_bytes(size), about) for name, size, about in found)
        )
    else:
        note("The cache holds no exports.")


@app.command()
@guarded
def remove(
    names: Annotated[list[str] | None, Argument(metavar="MODEL...", show_default=False)] = None,
    everything: Annotated[bool, Option("--all", help="Remove every export.")] = False,
) -> None:
    """Remove a model's exports from the cache. Your own files are never touched."""
    remove_entries([EXPORTS], names or [], everything)
