"""A recipe as plain manifests or a Slurm script, which need no evenbench."""

from __future__ import annotations

import re
import shlex
from typing import Any

from evenbench.errors import InputError
from evenbench.recipes.catalog import LAUNCH
from evenbench.recipes.placement import Placement
from evenbench.remote.sites import manifests
from evenbench.remote.sites.manifests import Manifest, Payload, literal
from evenbench.remote.sites.slurm import directive, sbatch_options
from evenbench.remote.sites.yaml_documents import as_yaml
from evenbench.study.site_config import KubernetesConfig, SlurmConfig
from evenbench.util.files import short_hash
from evenbench.util.redaction import redactor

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


def objects(placement: Placement, name: str, variables: dict[str, str], files: Any, **keys: Any) -> list[Manifest]:
    """`keys` replace the site's."""
    site, recipe = placement.site, placement.recipe
    assert isinstance(site, KubernetesConfig)
    # Always with an index and a name for each pod, so that a chart's node count can change and a server be found.
    site = site.model_copy(update={"image": recipe.image or site.image, "nodes": max(2, site.nodes)} | keys)
    as_jobset, restarts = bool(site.jobset), recipe.settings.get("restarts", "0")
    own = {"RECIPE_JOBSET": name} if as_jobset else {}
    env: list[dict[str, Any]] = [
        {"name": key, "value": literal(value)} for key, value in (site.env | variables | own).items()
    ]
    # It outlasts restarts, and is new for each launch, which must not resume from the last one's checkpoints.
    label = "jobset.sigs.k8s.io/jobset-uid" if as_jobset else "batch.kubernetes.io/controller-uid"
    env.append({"name": "RECIPE_LAUNCH", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}})
    env.append({"name": "RECIPE_JOB", "value": f"{name}-$(RECIPE_LAUNCH)"})
    payload = Payload(["sh", f"{FOLDER}/{LAUNCH}"], env, {"mount": FOLDER, "configMap": {"name": name}})
    *others, top = manifests.workload(site, name, payload, as_jobset)
    job = top["spec"]["replicatedJobs"][0]["template"]["spec"] if as_jobset else top["spec"]
    nodes = keys.get("nodes", recipe.nodes)
    job |= {"completions": nodes, "parallelism": nodes, "maxFailedIndexes": 0}
    job["template"]["spec"]["containers"][0]["env"].append({"name": "NNODES", "value": str(nodes)})
    if as_jobset and restarts.isdigit() and int(restarts):
        top["spec"]["failurePolicy"] = {"maxRestarts": int(restarts)}
    everything = [manifests.object_of("v1", "ConfigMap", name) | {"data": files}, *others, top]
    for one in everything if site.namespace else ():
        one["metadata"]["namespace"] = site.namespace
    return everything


def next_step(placement: Placement, name: str) -> str:
    """Say how to measure what was rendered."""
    recipe, is_slurm = placement.recipe, placement.site.kind == "slurm"
    if recipe.workload == "serve":
        pod = f"{name}-{manifests.GROUP}-0-0.{name}" if getattr(placement.site, "jobset", False) else f"{name}-0.{name}"
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in {"model": recipe.model, **recipe.load}.items()]
        return f"In the cluster: evenbench load http://{'NODE' if is_slurm else pod}:{PORT}/v1 {shlex.join(flags)}"
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in placement.facts().items()]
    logs = f"kubectl logs --selector={manifests.LABEL}={name} --container={manifests.CONTAINER} --tail=-1 --prefix"
    source = f"evenbench analyze {name}-JOBID/logs" if is_slurm else f"{logs} > job.log && evenbench analyze job.log"
    return f"Afterwards: {source} {shlex.join(flags)}"


def plain_manifests(placement: Placement, name: str) -> str:
    return as_yaml(*objects(placement, name, placement.variables(), placement.files()))


def slurm_script(placement: Placement, name: str) -> str:
    site, recipe = placement.site, placement.recipe
    assert isinstance(site, SlurmConfig)
    lines = ["#!/bin/sh", *map(directive, sbatch_options(site, name, f"{name}-%j.log")), *filter(None, [site.setup])]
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
        flags += [f"--container-image={shlex.quote(image)}", f"--container-mounts={mounts}"]
    return "\n".join([*lines, f'exec srun {" ".join(flags)} sh "$folder/{LAUNCH}"', ""])


def check_for_secrets(placement: Placement) -> None:
    site = placement.site
    stated = {"env": getattr(site, "env", {}), "pod": getattr(site, "pod", {}), "settings": placement.variables()}
    text = as_yaml(stated) + "".join(placement.files().values())
    if marks := sorted(redactor.marks_in(redactor.redact(text))):
        raise InputError(
            f"{', '.join(marks)} would be written out in the clear. Keep it in a Secret or in sbatch's environment."
        )
