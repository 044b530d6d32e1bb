"""A recipe with a user's choices, on one site. Rendering and running both start from it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, SettingError, suggest
from evenbench.flops.architectures import is_built_in
from evenbench.flops.peaks import accelerator_in
from evenbench.recipes.catalog import HERE, LAUNCH, Recipe, recipe_named
from evenbench.recipes.gke import with_plugin
from evenbench.recipes.layout import MAX_NODES, check_nodes
from evenbench.study.document import Document, fold, merged, parse_yaml
from evenbench.study.site_config import KINDS, KubernetesConfig, SiteConfig
from evenbench.study.sites import checked_sites, choose_sites
from evenbench.study.spelling import as_meant
from evenbench.workloads import workloads

MOUNT = "/checkpoints"
FUSE = "gcsfuse.csi.storage.gke.io"
TOKEN = "HF_TOKEN"
DEFAULT_SECRET = "hf-secret"
CLUSTERS = ("kubernetes", "slurm")
FACTS = ("batch_size", "sequence_length", "precision", "flops_per_sample", "peak_tflops")


@dataclass(frozen=True)
class Choices:
    #: A site of the user's config, or just a kind.
    site: str | None = None
    nodes: int | None = None
    bucket: str | None = None
    queue: str | None = None
    image: str | None = None
    token_secret: str = DEFAULT_SECRET
    #: As KEY=VALUE.
    settings: Sequence[str] = ()
    #: The job's time limit, as it was typed.
    time: str | None = None
    #: False for a Kueue that knows no topology, and would never admit pods that ask for one.
    topology: bool = True


@dataclass(frozen=True)
class Placement:
    recipe: Recipe
    site: SiteConfig
    #: In Cloud Storage.
    bucket: str | None
    #: The cluster's Secret with the token, and its key.
    secret: tuple[str, str] | None

    def variables(self) -> dict[str, str]:
        """Return the settings as environment variables. They are never written into the scripts."""
        recipe = self.recipe
        values = {"gpu": recipe.machine.gpu} if recipe.machine.gpu else {}
        values |= recipe.settings | {"model": recipe.model, "devices_per_node": str(recipe.devices_per_node)}
        return {f"RECIPE_{key.upper()}": value for key, value in values.items()}

    def facts(self) -> dict[str, Any]:
        """Return what `analyze` needs to know beside the log."""
        recipe = self.recipe
        facts: dict[str, Any] = {key: recipe.settings.get(key) for key in FACTS}
        facts |= {
            "devices": recipe.nodes * recipe.devices_per_node,
            "accelerator": accelerator_in(recipe.machine.gpu or ""),
        }
        facts["model"] = recipe.model if is_built_in(recipe.model) else None
        return {key: value for key, value in facts.items() if value}

    def files(self) -> dict[str, str]:
        texts = self.recipe.texts()
        opening = (HERE / "scripts" / "opening.sh").read_text(encoding="utf-8")
        return texts | {LAUNCH: f"{opening}\n{texts[LAUNCH]}"}


def place(name: str, choices: Choices, kind: str | None = None) -> Placement:
    """Apply the user's choices to a recipe, and check that it fits the site.

    `kind` is that of the site, where the command implies one.
    """
    recipe = recipe_named(name)
    site = _site(choices.site or kind or "local")
    if kind and site.kind != kind:
        raise InputError(f"--site: {site.name} is of the kind {site.kind}, and that format is for {kind}.")
    _check_kind(recipe, site, is_chosen=bool(choices.site))
    _apply_settings(recipe, choices.settings)
    recipe.nodes = choices.nodes or _default_nodes(recipe, site)
    if choices.image:
        recipe.image = choices.image.strip()
        recipe.use = None
        recipe.machine.plugin = None
        recipe.needs = [need for need in recipe.needs if need != "python"]
    if not 0 < recipe.nodes <= MAX_NODES or (recipe.nodes > 1 and "nodes" not in KINDS[site.kind].model_fields):
        raise InputError(f"--nodes: {site.name} can't have {recipe.nodes:,} nodes. Give another number or site.")
    check_nodes(recipe)
    bucket = _bucket(recipe, choices.bucket, site)
    secret = _secret(choices.token_secret) if "token" in recipe.needs and site.kind == "kubernetes" else None
    fields = _site_fields(recipe, site, choices)
    if not choices.topology:
        recipe.machine.topology = {}
    if isinstance(site, KubernetesConfig):
        fields = merged(merged(recipe.machine.kubernetes, _kubernetes_fields(recipe, bucket, secret)), fields)
    try:
        site = checked_sites([fields], Path.cwd())[0]
    except SettingError as error:
        raise InputError(f"{recipe.name}: {'.'.join(map(str, error.path[2:]))}: {error}") from None
    if isinstance(site, KubernetesConfig):
        site = with_plugin(site, recipe.machine)
    return Placement(recipe, site, bucket, secret)


def _check_kind(recipe: Recipe, site: SiteConfig, is_chosen: bool) -> None:
    if site.kind in CLUSTERS:
        fits = site.kind in recipe.orchestrators
    else:  # A server on one node needs no cluster, but is never started on this machine by default.
        fits = not recipe.machine.gpus or (is_chosen and recipe.workload == "serve" and recipe.nodes == 1)
    if not fits:
        raise InputError(f"{recipe.name} is for {' or '.join(recipe.orchestrators)}. Give such a site with --site.")


def _default_nodes(recipe: Recipe, site: SiteConfig) -> int:
    site_states_nodes = "nodes" in site.model_fields_set and recipe.workload != "serve"
    return site.node_count if site_states_nodes or site.kind not in CLUSTERS else recipe.nodes


def _secret(given: str) -> tuple[str, str]:
    name, _, key = given.strip().partition("/")
    secret = (name, key or TOKEN)
    if not all(re.fullmatch(r"[\w.-]+", part) and not part.startswith(("-", "hf_")) for part in secret):
        raise InputError("--token-secret: needs the Secret's NAME or NAME/KEY, and never the token itself.")
    return secret


def _site_fields(recipe: Recipe, site: SiteConfig, choices: Choices) -> dict[str, Any]:
    """Return the site's keys, with the recipe's nodes and GPUs, and the chosen queue and time limit."""
    is_cluster = site.kind in CLUSTERS
    fields = site.model_dump(exclude_unset=True) | {"name": site.name, "kind": site.kind}
    if is_cluster or recipe.nodes > 1:
        fields["nodes"] = recipe.nodes
    if is_cluster and recipe.machine.gpus and not site.has_gpus:
        fields["gpus"] = recipe.machine.gpus
    elif is_cluster and recipe.machine.gpus not in (0, site.gpu_count):
        raise InputError(
            f"{recipe.name} takes {recipe.machine.gpus} GPUs a node, and {site.name} gives {site.gpu_count}. "
            "Change the site's `gpus`, or the `machine` in a recipe of your own."
        )
    if choices.queue:
        if not is_cluster:
            raise InputError(f"--queue: {site.name} has none. It is for Kueue, or a Slurm partition.")
        fields["queue" if site.kind == "kubernetes" else "partition"] = choices.queue
    if choices.time:
        if not is_cluster:
            raise InputError(f"--time: {site.name} has no scheduler to keep it. Leave it out.")
        fields["time"] = choices.time
    return fields


def _site(name: str) -> SiteConfig:
    document = Document({"sites": []}, "recipe", Path.cwd())
    try:
        choose_sites(document, [name])
    except InputError:
        if name.lower() not in CLUSTERS:
            raise
        document.data["sites"] = [{"name": name.lower(), "kind": name}]
    try:
        return checked_sites(document.data["sites"], document.folder)[0]
    except SettingError as error:
        raise document.located(error) from None


def _apply_settings(recipe: Recipe, settings: Sequence[str]) -> None:
    load_settings = workloads()["llm-serve"].settings.model_fields if recipe.workload == "serve" else {}
    for setting in settings:
        written, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: write KEY=VALUE, as in --set steps=100.")
        key = fold(written)
        if key == "model":
            recipe.model = value
        elif key in recipe.settings:
            if recipe.settings[key].isdecimal() and not value.isdecimal():
                raise InputError(f"--set {setting}: needs a whole number.")
            recipe.settings[key] = value
        elif key in load_settings:
            recipe.load[key] = as_meant(parse_yaml(value, f"--set {setting}"), load_settings[key].annotation)
        else:
            raise InputError(
                f"--set {setting}: unknown setting {key!r}. {suggest(key, [*recipe.settings, *load_settings, 'model'])}"
            )
    for key, values in recipe.allowed.items():
        value = (recipe.settings | {"model": recipe.model}).get(key, values[0])
        if value not in values:
            raise InputError(f"{recipe.name}'s script takes as its {key} only {', '.join(values)}, not {value!r}.")
    if recipe.settings.get("kill_at", "0") != "0" and recipe.settings.get("restarts") == "0":
        raise InputError("kill_at would only end the job. Also give --set restarts=1.")


def _bucket(recipe: Recipe, given: str | None, site: SiteConfig) -> str | None:
    """Set where the recipe saves checkpoints, and return the bucket's name.

    A folder that the nodes share may stand in for a bucket.
    """
    if given and "checkpoints" not in recipe.settings:
        raise InputError(f"--bucket: {recipe.name} saves no checkpoints. Leave it out.")
    if given and given.startswith("/"):
        recipe.settings["checkpoints"] = given
    elif given:
        match = re.fullmatch(r"(?:gs://)?([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(/.*)?", given.strip())
        if not match or site.kind != "kubernetes":
            raise InputError(
                "--bucket: needs gs://NAME on Kubernetes, or else the path of a folder that all nodes see."
            )
        recipe.settings["checkpoints"] = MOUNT + (match[2] or "").rstrip("/")
        return match[1]
    if "bucket" in recipe.needs and not recipe.settings.get("checkpoints"):
        raise InputError(f"{recipe.name} saves checkpoints. Give --bucket gs://NAME, or a folder that all nodes see.")
    return None


def _kubernetes_fields(recipe: Recipe, bucket: str | None, secret: tuple[str, str] | None) -> dict[str, Any]:
    """Return the Kubernetes site's keys that mount the bucket, place the pods and pass on the token."""
    fields: dict[str, Any] = {"jobset": True} if "jobset" in recipe.needs else {}
    if bucket:
        attributes = {"bucketName": bucket, "mountOptions": "implicit-dirs,write:enable-streaming-writes:true"}
        fields["volumes"] = [{"mount": MOUNT, "csi": {"driver": FUSE, "volumeAttributes": attributes}}]
        unlimited = {f"gke-gcsfuse/{what}-limit": "0" for what in ("cpu", "memory", "ephemeral-storage")}
        fields["pod"] = {"metadata": {"annotations": {"gke-gcsfuse/volumes": "true"} | unlimited}}
    if recipe.machine.topology:
        fields = merged(fields, {"pod": {"metadata": {"annotations": recipe.machine.topology}}})
    if secret:
        variable = {"name": TOKEN, "valueFrom": {"secretKeyRef": {"name": secret[0], "key": secret[1]}}}
        fields = merged(fields, {"pod": {"container": {"env": [variable]}}})
    return fields
