"""Check that a cluster has what a recipe needs, and say how to get whatever is missing."""

from __future__ import annotations

import os
from collections.abc import Iterator

from evenbench.errors import EvenbenchError
from evenbench.recipes.gke import claims_of
from evenbench.recipes.placement import FUSE, TOKEN, Placement
from evenbench.remote.sites.clients import run_client
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.kubectl import has_kind, kubectl
from evenbench.remote.sites.manifests import JOBSETS
from evenbench.remote.sites.nodes import nodes_of
from evenbench.study.site_config import ClusterConfig, KubernetesConfig, RemoteSiteConfig
from evenbench.util.progress import Progress
from evenbench.util.units import count_of

QUEUES = "localqueues.kueue.x-k8s.io"
TOPOLOGIES = "topologies.kueue.x-k8s.io"
KEYS_ONLY = "--output=go-template={{range $key, $_ := .data}}{{$key}} {{end}}"


def check(placement: Placement, progress: Progress) -> None:
    site = placement.site
    progress.status(f"Checking {site.name}")
    recipe = placement.recipe
    missing = list(_missing_nodes(placement, site)) if isinstance(site, ClusterConfig) else []
    if isinstance(site, KubernetesConfig):
        try:
            missing += _missing_in_kubernetes(placement, site, progress)
        except SiteError as error:
            raise EvenbenchError(f"{site.name} can't be checked: {str(error).rstrip('.')}.") from None
    site_sets_token = isinstance(site, RemoteSiteConfig) and TOKEN in site.env
    if "token" in recipe.needs and not (placement.secret or os.environ.get(TOKEN) or site_sets_token):
        missing.append(f"{TOKEN} is not set, and {recipe.model} is gated. Export it.")
    folder = recipe.settings.get("checkpoints")
    if site.in_place and folder and not os.path.isdir(folder):
        missing.append(f"the folder {folder} does not exist. Make it, where all nodes see it.")
    if "python" in recipe.needs and "python" not in site.model_fields_set:
        missing.append(
            "its image's Python is older than 3.11. Give --image one that adds uv to it, or use `recipe render`."
        )
    if missing:
        raise EvenbenchError(
            "\n  ".join([f"nothing was launched, as {site.name} lacks what the recipe needs:", *missing])
        )


def _missing_nodes(placement: Placement, site: ClusterConfig) -> Iterator[str]:
    machine = placement.recipe.machine
    nodes = nodes_of(site)
    usable = [node for node in nodes if not node.problem and node.gpus >= machine.gpus]
    # Pods with no GPUs may share a node.
    needed = site.nodes if machine.gpus or site.kind == "slurm" else 1
    if len(usable) < needed:
        gpus = f"{machine.gpus} {machine.gpu}" if machine.gpu else str(machine.gpus)
        each = f" with {gpus} GPUs each" if machine.gpus else ""
        problems = "".join([f" {node.name} is {node.problem}." for node in nodes if node.problem][:5])
        yield (
            f"it needs {count_of(site.nodes, 'node')}{each}, and has {len(usable):,}.{problems} "
            "Add nodes or lower --nodes. Where nodes come on demand, give --no-checks."
        )


def _missing_in_kubernetes(placement: Placement, site: KubernetesConfig, progress: Progress) -> Iterator[str]:
    def has(kind: str, name: str) -> bool:
        return bool(run_client(kubectl(site, "get", kind, name, "--ignore-not-found", "--output=name")))

    if site.jobset and not has_kind(site, JOBSETS):
        yield "JobSet is not installed. See jobset.sigs.k8s.io/docs/installation, or give the site `jobset: false`."
    if site.queue and not has_kind(site, QUEUES):
        yield "Kueue is not installed. See kueue.sigs.k8s.io/docs/installation, or leave the queue out."
    elif site.queue and not has(QUEUES, site.queue):
        yield f"there is no LocalQueue {site.queue}. `kubectl get localqueues` lists them."
    elif site.queue and placement.recipe.machine.topology and _knows_no_topology(site):
        yield "Kueue has no Topology, and would never admit pods that ask for one. Create it, or give --no-topology."
    for template, create in claims_of(site):
        if not has("resourceclaimtemplate", template):
            yield f"there is no ResourceClaimTemplate {template}. In the job's namespace, run: {create}"
    for claim in (str(volume["claim"]) for volume in site.volumes if "claim" in volume):
        if not has("persistentvolumeclaim", claim.lstrip("-")):
            yield f"there is no claim {claim}. Create it, or take it from the site's `volumes`."
    if placement.bucket and not has("csidriver", FUSE):
        update = "gcloud container clusters update CLUSTER --update-addons GcsFuseCsiDriver=ENABLED"
        yield f"the Cloud Storage FUSE driver is not installed. Run: {update}"
    elif placement.bucket:
        yield from _missing_bucket(placement.bucket, progress)
    if placement.secret:
        name, key = placement.secret
        if key not in run_client(kubectl(site, "get", "secret", name, "--ignore-not-found", KEYS_ONLY)).split():
            create = f"kubectl create secret generic {name} --from-file={key}=FILE"
            yield f"there is no Secret {name} with the key {key}. Run: {create}"


def _knows_no_topology(site: KubernetesConfig) -> bool:
    if not has_kind(site, TOPOLOGIES):
        return True
    try:
        return not run_client(kubectl(site, "get", TOPOLOGIES, "--output=name")).strip()
    except SiteError:  # Few users may list the cluster's own objects.
        return False


def _missing_bucket(name: str, progress: Progress) -> Iterator[str]:
    """Report the bucket only if it is shown to be absent, since the pods have a login of their own."""
    try:
        import fsspec

        fsspec.filesystem("gs").ls(name)
    except FileNotFoundError:
        yield f"there is no bucket {name}. Run: gcloud storage buckets create gs://{name}"
    except Exception as error:  # Its client's errors share no base.
        first_line = str(error).partition("\n")[0]
        progress.warn(f"gs://{name} can't be checked from here: {first_line[:200]}")
