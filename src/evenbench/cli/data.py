from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from evenbench.cli.cached import remove_entries
from evenbench.cli.completion import dataset_names
from evenbench.cli.output import Json, guarded, print_json, print_table
from evenbench.errors import InputError, suggest

app = typer.Typer(help="Fetch, list and remove data sets.", no_args_is_help=True)


@app.command()
@guarded
def fetch(
    names: Annotated[list[str], Argument(metavar="NAME...", autocompletion=dataset_names)],
    folder: Annotated[Path | None, Option("--from", metavar="FOLDER", help="Use files that you have.")] = None,
) -> None:
    """Fetch and verify data sets now, so that a later run needs no network."""
    from evenbench.datasets import datasets
    from evenbench.report.live import ConsoleProgress

    for name in names:
        if name.lower() not in datasets():
            raise InputError(f"unknown data set {name!r}. {suggest(name, datasets())}")
    with ConsoleProgress() as progress:
        paths = [(name.lower(), datasets()[name.lower()].ensure(progress, folder)) for name in names]
    print_table(("data set", "folder"), paths)


@app.command("list")
@guarded
def list_known(as_json: Json = False) -> None:
    """List the data sets, and what the cache holds."""
    from evenbench.datasets import CACHE_NAMESPACE, datasets
    from evenbench.records import FORMAT
    from evenbench.util import cache
    from evenbench.util.files import size_of
    from evenbench.util.units import format_bytes

    about = {name: f"{dataset.summary}. By {dataset.credit}" for name, dataset in datasets().items()}
    sizes = {}
    for entry in cache.entries(CACHE_NAMESPACE):
        if facts := entry.description():
            about.setdefault(entry.name, f"Prepared from {facts.get('source')}")
            sizes[entry.name] = size_of(entry.path)
    if as_json:
        listed = [{"name": name, "about": text, "bytes": sizes.get(name)} for name, text in about.items()]
        print_json({"format": FORMAT, "data": listed})
        return
    rows = ((name, format_bytes(sizes[name]) if name in sizes else "not fetched", about[name]) for name in about)
    print_table(("data set", "in the cache", "what it is"), rows)


@app.command()
@guarded
def remove(
    names: Annotated[list[str] | None, Argument(metavar="NAME...", show_default=False)] = None,
    everything: Annotated[bool, Option("--all", help="Remove every data set.")] = False,
) -> None:
    """Remove data sets from the cache. Your own files are never touched."""
    from evenbench.datasets import CACHE_NAMESPACE

    remove_entries([CACHE_NAMESPACE], names or [], everything)
