from __future__ import annotations

import os
import sys
from enum import StrEnum
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from evenbench.cli.completion import recipe_names
from evenbench.cli.output import Json, consent, guarded, note, print_json, print_run, print_table
from evenbench.errors import InputError

if TYPE_CHECKING:
    from evenbench.recipes.catalog import Recipe

app = typer.Typer(help="Repeat a known large benchmark on your cluster.", no_args_is_help=True)
Filter = Annotated[str | None, Option(metavar="TEXT", help="Only those that match.")]
Name = Annotated[
    str, Argument(metavar="RECIPE", help="A built-in name, or your own file.", autocompletion=recipe_names)
]
Site = Annotated[str | None, Option(metavar="NAME", help="Of your config; or just kubernetes or slurm.")]
Nodes = Annotated[int | None, Option(metavar="N", min=1, help="In place of the recipe's own number.")]
Bucket = Annotated[str | None, Option(metavar="gs://NAME", help="For checkpoints. Or a folder that all nodes see.")]
Queue = Annotated[str | None, Option(metavar="NAME", help="A Kueue LocalQueue, or a Slurm partition.")]
Image = Annotated[str | None, Option(metavar="NAME", help="In place of the recipe's own container image.")]
Secret = Annotated[str, Option(metavar="NAME[/KEY]", help="The cluster's Secret with the Hugging Face token.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One of the recipe's settings.")]
Time = Annotated[str | None, Option(metavar="4h", help="The job's time limit. `run` otherwise estimates one.")]
NoTopology = Annotated[bool, Option("--no-topology", help="For a Kueue that knows no topology.")]


class RenderFormat(StrEnum):
    helm = "helm"
    manifests = "manifests"
    slurm = "slurm"


@app.command("list")
@guarded
def list_recipes(
    names: Annotated[list[str] | None, Argument(metavar="[RECIPE...]", help="These, with their settings.")] = None,
    model: Filter = None,
    gpu: Filter = None,
    framework: Filter = None,
    workload: Filter = None,
    orchestrator: Filter = None,
    as_json: Json = False,
) -> None:
    """Show the recipes by machine, with their GPUs and whether they have ever run."""
    from evenbench.recipes.catalog import built_in, recipe_named
    from evenbench.recipes.matrix import matching, rows_of
    from evenbench.records import FORMAT

    recipes = list(map(recipe_named, names or built_in()))
    rows = matching(
        rows_of(recipes), model=model, gpu=gpu, framework=framework, workload=workload, orchestrator=orchestrator
    )
    if as_json:
        print_json({"format": FORMAT, "recipes": rows})
    elif not rows:
        note("No recipe matches. `evenbench recipe list` shows all.")
    else:
        shown = {row["recipe"] for row in rows}
        recipes = [recipe for recipe in recipes if recipe.name in shown]
        if names:
            _print_details(recipes)
        else:
            _print_by_machine(recipes)


def _print_by_machine(recipes: list[Recipe]) -> None:
    def group_of(recipe: Recipe) -> tuple[str, str]:
        machine = f"{recipe.machine.name.removesuffix('-single')} ({recipe.machine.gpu})"
        return (machine if recipe.machine.gpus else "any CPU", recipe.workload)

    lines: list[tuple[object, ...]] = []
    for (machine, workload), group in groupby(sorted(recipes, key=group_of), group_of):
        lines += [(), (f"{'Serving' if workload == 'serve' else 'Training'} on {machine}",)]
        for recipe in group:
            batch = recipe.settings.get("batch_size") or recipe.load.get("concurrency", "")
            sizes = (recipe.gpus or "–", recipe.nodes, batch, recipe.settings.get("precision", ""))
            lines.append((f"  {recipe.name}", *sizes, "never run" if recipe.has_never_run else "run"))
    print_table(("recipe", "GPUs", "nodes", "batch", "precision", ""), lines[1:])
    note("`evenbench recipe list NAME` shows one's source and settings. --gpu and --model narrow the list.")


def _print_details(recipes: list[Recipe]) -> None:
    from evenbench.recipes.rendering import size_of

    for index, recipe in enumerate(recipes):
        verified = ", ".join(f"{recipe.verified.get(kind, 'rendered')} on {kind}" for kind in recipe.orchestrators)
        about = {recipe.name: recipe.summary, "size": size_of(recipe), "verified": verified, "source": recipe.source}
        about |= {"differs": recipe.differs, "machine": recipe.machine.name, "image": recipe.image or ""}
        if index:
            print()
        print_table(("", ""), [*filter(itemgetter(1), about.items()), *(recipe.settings | recipe.load).items()])


@app.command()
@guarded
def render(
    recipe: Name,
    form: Annotated[RenderFormat, Option("--format", case_sensitive=False)] = RenderFormat.manifests,
    output: Annotated[Path | None, Option("-o", "--output", metavar="PATH", help="A new file or folder.")] = None,
    name: Annotated[str | None, Option(metavar="NAME", help="Of the job or the chart.")] = None,
    site: Site = None,
    nodes: Nodes = None,
    bucket: Bucket = None,
    queue: Queue = None,
    image: Image = None,
    token_secret: Secret = "hf-secret",
    settings: Settings = None,
    time: Time = None,
    no_topology: NoTopology = False,
) -> None:
    """Write a Helm chart, plain manifests or a Slurm script."""
    from evenbench.recipes import chart, rendering
    from evenbench.recipes.gke import claims_of
    from evenbench.recipes.placement import Choices, place
    from evenbench.store.destinations import check_output_file, check_outside_runs
    from evenbench.util.files import folder_written_whole, shell_path, write_atomically

    choices = Choices(site, nodes, bucket, queue, image, token_secret, settings or (), time, not no_topology)
    placement = place(recipe, choices, "slurm" if form is RenderFormat.slurm else "kubernetes")
    name = rendering.job_name(placement, name)
    rendering.check_for_secrets(placement)
    if form is RenderFormat.helm:
        output = output or Path(name)
        if not output.is_dir() or any(output.iterdir()):
            _check_is_new(output)
        check_outside_runs(output)
        with folder_written_whole(output) as folder:
            for path, text in chart.chart(placement, name).items():
                write_atomically(folder / path, text)
        note(f"Start it with: helm install {name} {shell_path(output.absolute())}")
    else:
        if output:
            _check_is_new(output)
            check_output_file(output)
        if form is RenderFormat.slurm:
            text = rendering.slurm_script(placement, name)
        else:
            text = rendering.plain_manifests(placement, name)
        if output:
            write_atomically(output, text)
            start = "sbatch" if form is RenderFormat.slurm else "kubectl create -f"
            note(f"Start it with: {start} {shell_path(output)}")
        else:
            sys.stdout.write(text)
    note(rendering.size_of(placement.recipe), "bold")
    for _, create in claims_of(placement.site):
        note(f"Beforehand, once in its namespace: {create}")
    note(rendering.next_step(placement, name))


@app.command()
@guarded
def run(
    recipe: Name,
    site: Site = None,
    nodes: Nodes = None,
    bucket: Bucket = None,
    queue: Queue = None,
    image: Image = None,
    token_secret: Secret = "hf-secret",
    settings: Settings = None,
    time: Time = None,
    no_topology: NoTopology = False,
    rounds: Annotated[int, Option(metavar="N", min=1, help="Repeats of the whole job, for intervals.")] = 1,
    price: Annotated[str | None, Option(metavar="PRICE", help="US dollars an hour, or CLOUD/INSTANCE.")] = None,
    timeout: Annotated[str, Option(metavar="2h", help="The longest wait for a step, or for the server.")] = "2h",
    out: Annotated[Path | None, Option(metavar="RUN", help="A new folder, s3:// or gs://.")] = None,
    no_checks: Annotated[bool, Option("--no-checks", help="Launch without checking the cluster.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Agree to a paid or large launch.")] = False,
    as_json: Json = False,
) -> None:
    """Check the cluster, launch the recipe there, and analyse its logs. `resume` and `cancel` take its run."""
    from evenbench.api.runs import run_plan
    from evenbench.recipes import prerequisites
    from evenbench.recipes.placement import Choices, place
    from evenbench.recipes.rendering import size_of
    from evenbench.recipes.running import plan_for
    from evenbench.report.live import ConsoleProgress

    choices = Choices(site, nodes, bucket, queue, image, token_secret, settings or (), time, not no_topology)
    placement = place(recipe, choices)
    plan = plan_for(placement, rounds, price, timeout)
    if placement.recipe.gpus:
        note(size_of(placement.recipe))
    with ConsoleProgress() as progress:
        if not no_checks:
            prerequisites.check(placement, progress)
        finished = run_plan(plan, out, progress, partial(consent, progress, "This run is paid for, or large:", yes))
    print_run(finished, as_json)
    raise typer.Exit(0 if finished.ok else 1)


def _check_is_new(output: Path) -> None:
    if os.path.lexists(output):
        raise InputError(f"{output} exists, and may hold your changes. Remove it, or name another with -o.")
