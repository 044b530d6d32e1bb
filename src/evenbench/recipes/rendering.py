"""Write a recipe as plain manifests or a Slurm script, which need no evenbench."""

from __future__ import annotations

import re
import shlex
from typing import Any

from evenbench.errors import InputError
from evenbench.recipes.catalog import LAUNCH, Recipe
from evenbench.recipes.placement import Placement
from evenbench.remote.sites import manifests
from evenbench.remote.sites.manifests import Payload, literal
from evenbench.remote.sites.slurm import directive, sbatch_options
from evenbench.remote.sites.yaml_documents import as_yaml
from evenbench.study.site_config import KubernetesConfig, SlurmConfig
from evenbench.util.files import short_hash
from evenbench.util.redaction import redactor
from evenbench.util.units import count_of

FOLDER = "/recipe"
#: A pod's host name has 63 characters, of which a JobSet takes some.
MAX_NAME = 40
PORT = 8000


def job_name(placement: Placement, given: str | None) -> str:
    name = given or re.sub(r"[^a-z0-9]+", "-", placement.recipe.name.lower())[:MAX_NAME].strip("-")
    if not re.fullmatch(rf"[a-z]([a-z0-9-]{{0,{MAX_NAME - 2}}}[a-z0-9])?", name):
        raise InputError(
            f"--name: needs up to {MAX_NAME} small letters, digits and dashes, a letter first, not {name!r}."
        )
    return name


def plain_manifests(placement: Placement, name: str) -> str:
    """Return the recipe's Kubernetes objects. The templates in `helm/` must give the same."""
    recipe = placement.recipe
    site = placement.site
    assert isinstance(site, KubernetesConfig)
    # Always as for several nodes, with an index and a DNS name for each pod, so that a server can be found.
    site = site.model_copy(update={"image": recipe.image or site.image, "nodes": max(2, site.nodes)})
    as_jobset = bool(site.jobset)
    variables = site.env | placement.variables()
    if as_jobset:
        variables["RECIPE_JOBSET"] = name
    env = literal_env(variables)
    # It outlasts restarts, and is new for each launch, which must not resume from the last one's checkpoints.
    label = "jobset.sigs.k8s.io/jobset-uid" if as_jobset else "batch.kubernetes.io/controller-uid"
    env.append({"name": "RECIPE_LAUNCH", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}})
    env.append({"name": "RECIPE_JOB", "value": f"{name}-$(RECIPE_LAUNCH)"})
    *others, top = manifests.workload(site, name, payload(name, env), as_jobset)
    job = top["spec"]["replicatedJobs"][0]["template"]["spec"] if as_jobset else top["spec"]
    job |= {"completions": recipe.nodes, "parallelism": recipe.nodes, "maxFailedIndexes": 0}
    job["template"]["spec"]["containers"][0]["env"].append({"name": "NNODES", "value": str(recipe.nodes)})
    if as_jobset and max_restarts(recipe):
        top["spec"]["failurePolicy"] = {"maxRestarts": max_restarts(recipe)}
    objects = [manifests.object_of("v1", "ConfigMap", name) | {"data": placement.files()}, *others, top]
    if site.namespace:
        for manifest in objects:
            manifest["metadata"]["namespace"] = site.namespace
    return as_yaml(*objects)


def payload(name: str, env: list[dict[str, Any]]) -> Payload:
    """Run the launch script from the ConfigMap of that name."""
    return Payload(["sh", f"{FOLDER}/{LAUNCH}"], env, {"mount": FOLDER, "configMap": {"name": name}})


def literal_env(variables: dict[str, str]) -> list[dict[str, Any]]:
    return [{"name": key, "value": literal(value)} for key, value in variables.items()]


def max_restarts(recipe: Recipe) -> int:
    restarts = recipe.settings.get("restarts", "0")
    return int(restarts) if restarts.isdigit() else 0


def size_of(recipe: Recipe) -> str:
    """Say how much the job takes, and whether the recipe was ever tried."""
    size = count_of(recipe.nodes, "node")
    if recipe.gpus:
        size = f"{count_of(recipe.gpus, f'{recipe.machine.gpu} GPU' if recipe.machine.gpu else 'GPU')} on {size}"
    caution = " This recipe has never run on real hardware." if recipe.has_never_run else ""
    return f"It takes {size}.{caution}"


def next_step(placement: Placement, name: str) -> str:
    """Say how to measure what was rendered."""
    is_slurm = placement.site.kind == "slurm"
    flags = shlex.join(f"{flag_for(key)}={value}" for key, value in measuring_options(placement).items())
    if placement.recipe.workload == "serve":
        host = "NODE" if is_slurm else manifests.leader_host(name, bool(getattr(placement.site, "jobset", False)))
        return f"In the cluster: evenbench load http://{host}:{PORT}/v1 {flags}"
    if is_slurm:
        return f"Afterwards: evenbench analyze {name}-JOBID/logs {flags}"
    logs = f"kubectl logs --selector={manifests.LABEL}={name} --container={manifests.CONTAINER} --tail=-1 --prefix"
    return f"Afterwards: {logs} > job.log && evenbench analyze job.log {flags}"


def measuring_options(placement: Placement) -> dict[str, Any]:
    """Return what `evenbench load` or `evenbench analyze` must be told about the job."""
    recipe = placement.recipe
    return {"model": recipe.model, **recipe.load} if recipe.workload == "serve" else placement.facts()


def flag_for(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def slurm_script(placement: Placement, name: str) -> str:
    recipe = placement.recipe
    site = placement.site
    assert isinstance(site, SlurmConfig)
    lines = ["#!/bin/sh", *map(directive, sbatch_options(site, name, f"{name}-%j.log"))]
    if site.setup:
        lines.append(site.setup)
    lines += [
        "set -eu",
        f'export RECIPE_JOB="{name}-$SLURM_JOB_ID" NNODES="$SLURM_JOB_NUM_NODES"',
        'folder="$PWD/$RECIPE_JOB"',
        'mkdir -p "$folder/logs"',
    ]
    if "token" in recipe.needs:
        lines.append(': "${HF_TOKEN:?is needed for this model. Export it before sbatch}"')
    for key, value in (site.env | placement.variables()).items():
        if not (key.isascii() and key.isidentifier()):
            raise InputError(f"{site.name}: a shell can't set the variable {key!r}. Rename it.")
        lines.append(f"export {key}={shlex.quote(value)}")
    for file, text in placement.files().items():
        end = f"END_{short_hash(text)}"
        lines.append(f"cat >\"$folder/{file}\" <<'{end}'\n{text}{end}")
    flags = ["--whole", "--kill-on-bad-exit", f'--output="{name}-%j/logs/node-%n.log"']
    if recipe.image and not recipe.use:  # These are Pyxis's, which writes a registry as HOST#PATH.
        mounts = '"$folder:$folder${RECIPE_CHECKPOINTS:+,$RECIPE_CHECKPOINTS:$RECIPE_CHECKPOINTS}"'
        image = re.sub(r"^([\w-]+\.[\w.:-]+)/", r"\1#", recipe.image)
        flags += [f"--container-image={shlex.quote(image)}", f"--container-mounts={mounts}", "--container-writable"]
    return "\n".join([*lines, f'exec srun {" ".join(flags)} sh "$folder/{LAUNCH}"', ""])


def check_for_secrets(placement: Placement) -> None:
    site = placement.site
    stated = {"env": getattr(site, "env", {}), "pod": getattr(site, "pod", {}), "settings": placement.variables()}
    text = as_yaml(stated) + "".join(placement.files().values())
    if marks := sorted(redactor.marks_in(redactor.redact(text))):
        raise InputError(
            f"{', '.join(marks)} would be written out in the clear. Keep it in a Secret or in sbatch's environment."
        )
