"""The environment variables and secrets of a job, which travel apart from its bundle."""

from __future__ import annotations

import base64
import json
import secrets
from pathlib import Path

from evenbench.engine.multinode.coordinator import TOKEN
from evenbench.records.plan import Manifest
from evenbench.store import user_files
from evenbench.study.site_config import RemoteSiteConfig, SiteConfig
from evenbench.util.redaction import redactor


def remote_config(site: SiteConfig) -> RemoteSiteConfig:
    """Return the site's `env`, `secrets`, `home` and `wait`. A local site has their defaults."""
    return site if isinstance(site, RemoteSiteConfig) else RemoteSiteConfig.model_validate({})


def secret_names(manifest: Manifest, run: Path, site: SiteConfig) -> list[str]:
    """Name the secrets that leave this machine: only those that the study uses or the site lists."""
    plan = manifest.plan
    api_keys = {contender.api_key_env for comparison in plan.comparisons for contender in comparison.contenders}
    marks = redactor.marks_in(json.dumps([plan.study, site.model_dump()])) | user_files.marks(manifest, run)
    return sorted({*filter(None, api_keys), *marks, *remote_config(site).secrets})


def variables_for(names: list[str], site: SiteConfig) -> str:
    """Encode the site's `env` and the named secrets as the value of one variable."""
    values = {name: redactor.restore(f"<secret:{name}>") for name in names} | {TOKEN: secrets.token_hex(16)}
    return base64.b64encode(json.dumps(remote_config(redactor.restored(site)).env | values).encode()).decode()
