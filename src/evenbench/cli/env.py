from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from evenbench.cli.cached import remove_entries
from evenbench.cli.completion import contender_names
from evenbench.cli.output import Json, guarded, print_json, print_table
from evenbench.errors import InputError, suggest

if TYPE_CHECKING:
    from evenbench.envs.catalog import Definition

app = typer.Typer(help="Build, list, lock and remove environments.", no_args_is_help=True)


@app.command()
@guarded
def build(
    names: Annotated[list[str], Argument(metavar="CONTENDER... | STUDY.yaml", autocompletion=contender_names)],
) -> None:
    """Build environments now, so that a later run needs no network."""
    from evenbench.engine.preparation import prepare_environment
    from evenbench.projects.checkouts import checkout_for
    from evenbench.records.plan import Contender
    from evenbench.report.live import ConsoleProgress
    from evenbench.study.plan import make_plan
    from evenbench.study.request import Request, document_for

    wanted: dict[tuple[str, str | None], Contender] = {}
    folders: dict[str, Path] = {}
    for name in names:
        if name.lower().endswith((".yaml", ".yml", ".json")):
            plan = make_plan(document_for(Request(name)))
            folders |= {contender.name: Path(plan.folder) for contender in plan.contenders}
            for comparison in plan.comparisons:
                for contender in comparison.contenders:
                    if not contender.skip:
                        wanted[contender.name, comparison.family] = contender
        else:
            definition = _definition(name)
            for family in definition.families or [None]:
                wanted[definition.name, family] = Contender(name=definition.name, use=definition.name)
    rows = []
    with ConsoleProgress() as progress:
        for (name, family), contender in wanted.items():
            checkout = checkout_for(contender, folders[name], None, progress) if contender.source else None
            if environment := prepare_environment(contender, family, progress, None, checkout):
                rows.append((name, environment.python))
    print_table(("contender", "python"), dict.fromkeys(rows))


@app.command("list")
@guarded
def list_built(as_json: Json = False) -> None:
    """List the environments and the checkouts in the cache."""
    from evenbench.envs import CACHE_NAMESPACE
    from evenbench.projects import checkouts
    from evenbench.records import FORMAT
    from evenbench.util import cache
    from evenbench.util.files import size_of
    from evenbench.util.units import format_bytes

    def listed(namespace: str) -> list[dict[str, Any]]:
        found = [(entry.name, entry.description(), size_of(entry.path)) for entry in cache.entries(namespace)]
        return [{"name": name, "ready": bool(facts), "bytes": size, **(facts or {})} for name, facts, size in found]

    environments, versions = listed(CACHE_NAMESPACE), listed(checkouts.CACHE_NAMESPACE)
    if as_json:
        print_json({"format": FORMAT, "environments": environments, "checkouts": versions})
        return
    rows = [
        (each["name"], len(each["packages"]) if each["ready"] else "unfinished", format_bytes(each["bytes"]))
        for each in environments
    ]
    print_table(("environment", "packages", "size (files may be shared)"), rows)
    if versions:
        print()
        rows = [(each["name"], each.get("repository", "unfinished"), format_bytes(each["bytes"])) for each in versions]
        print_table(("checkout", "of", "size"), rows)


@app.command()
@guarded
def lock(
    contender: Annotated[str, Argument(metavar="CONTENDER", autocompletion=contender_names)],
    packages: Annotated[
        list[str] | None, Option("--package", "-p", metavar="PACKAGE", help="Pin or add this as well.")
    ] = None,
    device: Annotated[str, Option(metavar="cpu|cuda|mps")] = "cpu",
    update: Annotated[bool, Option("--update", help="Rewrite the runner's locks at the newest versions.")] = False,
) -> None:
    """Print a contender's lock: every package by version and hash."""
    from evenbench.envs import java
    from evenbench.envs.builds import base_lock
    from evenbench.envs.locks import lock_for, update_locks
    from evenbench.report.live import ConsoleProgress
    from evenbench.study.schema import ContenderConfig, validate

    if update and contender == "java":
        with ConsoleProgress() as progress:
            update_locks(java.LOCK.parent, progress)
        return
    definition = _definition(contender)
    config = validate(ContenderConfig, {"packages": packages or [], "device": device}, ())
    with ConsoleProgress() as progress:
        if update:
            update_locks(definition.folder / "locks", progress)
            return
        text = lock_for(base_lock(definition.name, None, config.device, config.packages), config.packages, progress)
    print(text, end="")


@app.command()
@guarded
def remove(
    names: Annotated[list[str] | None, Argument(metavar="NAME...", show_default=False)] = None,
    everything: Annotated[bool, Option("--all", help="Also empty the cache of downloaded packages.")] = False,
    all_checkouts: Annotated[bool, Option("--checkouts", help="Remove every checkout.")] = False,
) -> None:
    """Remove environments and checkouts. A run that needs one builds it again."""
    import shutil

    from evenbench.envs import CACHE_NAMESPACE, conda, maven
    from evenbench.envs.uv import clear_downloads
    from evenbench.projects import checkouts, commits

    of_projects = [checkouts.CACHE_NAMESPACE, commits.ARCHIVES]
    if all_checkouts:
        remove_entries(of_projects, [], everything=True)
    if names or everything or not all_checkouts:
        remove_entries([CACHE_NAMESPACE, *of_projects], names or [], everything)
    if everything:
        clear_downloads()
        for folder in (conda.downloads(), maven.downloads()):
            shutil.rmtree(folder, ignore_errors=True)


def _definition(name: str) -> Definition:
    from evenbench.envs.catalog import definitions

    if name.lower() not in definitions():
        raise InputError(f"unknown contender {name!r}. {suggest(name, definitions())}")
    return definitions()[name.lower()]
