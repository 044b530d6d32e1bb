"""Write a recipe as a Helm chart.

The templates in `helm/` are copied as they are. All that comes from the user goes into `values.yaml`, `site.yaml` and
`files/`, which Helm reads as data, so none of it can be taken for a template. The chart must install the same objects
as `rendering.plain_manifests`.
"""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any

from evenbench import __version__
from evenbench.recipes import rendering
from evenbench.recipes.layout import usable_nodes
from evenbench.recipes.placement import Placement
from evenbench.remote.sites import manifests
from evenbench.remote.sites.yaml_documents import as_yaml
from evenbench.study.site_config import KubernetesConfig

TEMPLATES = Path(__file__).with_name("helm")
TEMPLATE_FILES = ("recipe.yaml", "_helpers.tpl", "NOTES.txt")


def chart(placement: Placement, name: str) -> dict[str, str]:
    """Return the chart's files by their paths."""
    site = placement.site
    assert isinstance(site, KubernetesConfig)
    recipe = placement.recipe
    about = {"apiVersion": "v2", "name": name, "version": "1.0.0", "description": recipe.summary or recipe.name}
    values: dict[str, Any] = {"nodes": recipe.nodes, "image": recipe.image or site.image, "queue": site.queue or ""}
    if placement.bucket:
        values["bucket"] = placement.bucket
    values["settings"] = _settings(placement)
    schema = {"properties": {"nodes": {"enum": usable_nodes(recipe)}}}
    return {
        "Chart.yaml": as_yaml(about | {"appVersion": __version__}),
        "values.yaml": as_yaml(values),
        "values.schema.json": json.dumps(schema) + "\n",
        "site.yaml": as_yaml(_site_data(placement, site)),
        **{f"templates/{file}": (TEMPLATES / file).read_text(encoding="utf-8") for file in TEMPLATE_FILES},
        **{f"files/{file}": text for file, text in placement.files().items()},
    }


def _settings(placement: Placement) -> dict[str, str]:
    return {variable.removeprefix("RECIPE_").lower(): value for variable, value in placement.variables().items()}


def _site_data(placement: Placement, site: KubernetesConfig) -> dict[str, Any]:
    """Return what the templates need beside the values: all that neither they nor the release's name can change."""
    variables = placement.variables()
    return {
        "workload": placement.recipe.workload,
        "namespace": site.namespace or "",
        "jobset": bool(site.jobset),
        "maxRestarts": rendering.max_restarts(placement.recipe),
        "bucket": placement.bucket or "",
        "env": rendering.literal_env({key: value for key, value in site.env.items() if key not in variables}),
        "settings": list(_settings(placement)),
        **_pod_parts(site),
        "measuringFlags": _measuring_flags(placement),
    }


def _pod_parts(site: KubernetesConfig) -> dict[str, Any]:
    """Return the pod of the plain manifests in parts, without those that the templates write themselves."""
    pod = manifests.pod_spec(site, rendering.payload("", env=[]), leader="")
    container, *sidecars = pod.pop("containers")
    _recipe_files, *volumes = pod.pop("volumes")
    if not site.jobset:
        pod.pop("subdomain", None)
    overrides = site.pod.get("container", {})
    del container["env"]
    if "image" not in overrides:
        del container["image"]
    metadata: dict[str, Any] = dict(site.pod.get("metadata", {}))
    labels = metadata.pop("labels", None) or {}
    return {
        "podLabels": {key: value for key, value in labels.items() if key != manifests.LABEL},
        "podMetadata": metadata,
        "pod": pod,
        "container": container,
        "containerEnv": overrides.get("env", []),
        "sidecars": sidecars,
        "volumes": volumes,
    }


def _measuring_flags(placement: Placement) -> list[dict[str, str]]:
    """Describe the flags of the command in the notes. Each is fixed text, a setting's value, or the device count."""
    settings = _settings(placement)
    flags = []
    for key, value in rendering.measuring_options(placement).items():
        flag = rendering.flag_for(key)
        text = f"{flag}={value}"
        needs_quotes = shlex.quote(text) != text
        if key == "devices":
            flags.append({"flag": flag})
        elif settings.get(key) == value and not needs_quotes:
            flags.append({"flag": flag, "setting": key})
        else:
            flags.append({"text": shlex.quote(text)})
    return flags
