"""Call the user's kubectl, sparingly where a whole cluster is under trial."""

from __future__ import annotations

import json
import threading
from typing import Any

from evenbench.remote.sites.clients import run_client
from evenbench.remote.sites.errors import SiteError, UnreachableError
from evenbench.study.site_config import KubernetesConfig

Object = dict[str, Any]
#: A little over a second, so that two calls stay a second apart when the first starts late.
CALL_GAP_S = 1.05
_turn = threading.Lock()
_at_once = threading.Semaphore(2)


def kubectl(site: KubernetesConfig, *arguments: str) -> list[str]:
    chosen = {"context": site.context, "namespace": site.namespace}
    return ["kubectl", *(f"--{key}={value}" for key, value in chosen.items() if value), *arguments]


def await_turn(site: KubernetesConfig) -> None:
    """Keep the calls for the sites that `each_node` made CALL_GAP_S apart."""
    if site.cluster:
        _turn.acquire()
        release = threading.Timer(CALL_GAP_S, _turn.release)
        release.daemon = True
        release.start()


def call(
    site: KubernetesConfig, *arguments: str, stdin: bytes = b"", failure: type[SiteError] = UnreachableError
) -> str:
    if not site.cluster:
        return run_client(kubectl(site, *arguments), stdin, failure)
    with _at_once:
        await_turn(site)
        return run_client(kubectl(site, *arguments), stdin, failure)


def listed(site: KubernetesConfig, *arguments: str) -> list[Object]:
    return [{"status": {}} | item for item in json.loads(call(site, "get", *arguments, "--output=json"))["items"]]


def has_kind(site: KubernetesConfig, kind: str) -> bool:
    group = kind.partition(".")[2]
    return kind in call(site, "api-resources", f"--api-group={group}", "--output=name").split()
