"""What a recipe needs of the pods on Google's machines: its network plug-in, their placement, and their claims."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from evenbench.recipes.catalog import Machine
from evenbench.study import sites
from evenbench.study.site_config import KubernetesConfig, SiteConfig
from evenbench.util.files import shell_path

INSTALLER = "install-plugin"
CLAIMS = Path(sites.__file__).with_name("machines") / "claims"


def with_plugin(site: KubernetesConfig, machine: Machine) -> KubernetesConfig:
    """Put in the release of the plug-in that goes with the recipe's image, since it brings the NCCL that is loaded."""
    if not machine.plugin:
        return site
    pod: dict[str, Any] = deepcopy(site.pod)
    changes = machine.plugins.get(machine.plugin, {})
    for container in pod.get("spec", {}).get("initContainers", []):
        if container.get("name") == INSTALLER:
            container["image"] = f"{container['image'].rpartition(':')[0]}:{machine.plugin}"
        container.update(changes.get(container.get("name"), {}))
    # The machine's keys are all in place. If it stayed named, they would be added again, with the other release.
    # Nor should its network be searched for, as it is on a site without a machine.
    rdma = site.rdma if isinstance(site.rdma, dict) else False
    return site.model_copy(update={"pod": pod, "machine": None, "rdma": rdma})


def claims_of(site: SiteConfig) -> Iterator[tuple[str, str]]:
    """Yield each claim's template that the pods use and evenbench defines, with the command that creates it."""
    spec: dict[str, Any] = site.pod.get("spec", {}) if isinstance(site, KubernetesConfig) else {}
    used = {claim.get("resourceClaimTemplateName") for claim in spec.get("resourceClaims", [])}
    for path in sorted(CLAIMS.glob("*.yaml")):
        if path.stem in used:
            yield path.stem, f"kubectl apply -f {shell_path(path)}"
