"""A study's sites, from the study and the user's config, and their prices."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

from evenbench.errors import InputError, SettingError, suggest
from evenbench.prices import price_of
from evenbench.records.prices import Price
from evenbench.study.document import Document, KeyPath, merged, read_document
from evenbench.study.normalise import normalise
from evenbench.study.schema import validate
from evenbench.study.site_config import KINDS, MACHINES, KubernetesConfig, SiteConfig, SkyPilotConfig, SshConfig
from evenbench.util.files import slug, typed_path

MAX_SITES = 64


def config_file() -> Path:
    chosen = os.environ.get("EVENBENCH_CONFIG")
    return typed_path(chosen) if chosen else platformdirs.user_config_path("evenbench") / "config.yaml"


def choose_sites(document: Document, names: Sequence[str]) -> None:
    """Apply `--site`, which picks among the study's sites and the config's.

    A study's own keys go on top of the config's.
    """
    listed = [(_name_of(site), index) for index, site in enumerate(document.data["sites"])]
    in_study = dict(listed)
    chosen = [(name, in_study.get(name)) for name in dict.fromkeys(names)] or listed
    needs_config = names or any(name != "local" for name, _ in chosen)
    config = _config() if needs_config else Document({"sites": []}, "", Path())
    configured = {_name_of(site): index for index, site in enumerate(config.data["sites"])}
    sources = [(config.data["sites"], config.places), (document.data["sites"], dict(document.places))]
    document.places = {key: place for key, place in document.places.items() if key[:1] != ("sites",) or not key[1:]}
    document.data["sites"] = []
    for number, (name, index) in enumerate(chosen):
        site: dict[str, Any] = {"name": name}
        for (mappings, places), found in zip(sources, (configured.get(name), index), strict=True):
            if found is not None:
                is_same_kind = mappings[found].get("kind") in (None, site.get("kind"))
                site = (site if is_same_kind else {}) | mappings[found] | {"name": name}
                moved = {key[2:]: place for key, place in places.items() if key[:2] == ("sites", found)}
                document.places |= {("sites", number, *key): place for key, place in moved.items()}
        if site.keys() == {"name"} and name != "local":
            advice = suggest(name, {"local", *in_study, *configured} - {name})
            problem = f"unknown site {name!r}. {advice} Or give it a `kind`, in the study or in {config_file()}."
            if index is None:
                raise InputError(f"--site: {problem}")
            raise SettingError(("sites", number), problem)
        document.data["sites"].append(copy.deepcopy(site))


def _name_of(site: dict[str, Any]) -> str:
    return str(site.get("name") or site.get("host") or site.get("kind") or "local")


def _config() -> Document:
    path = config_file()
    if not path.exists() and not os.environ.get("EVENBENCH_CONFIG"):
        return Document({"sites": []}, "config", path.parent)
    config = read_document(path, "a config needs `sites:`, as a study has them.", may_be_blank=True)
    try:
        normalise(config)
        if stray := [key for key, value in config.data.items() if value and key != "sites"]:
            raise SettingError((stray[0],), "a config holds only `sites`.")
    except SettingError as error:
        raise config.located(error) from None
    for site in config.data["sites"]:
        if isinstance(site.get("ssh_config"), str):
            site["ssh_config"] = str(config.folder / typed_path(site["ssh_config"]))
    return config


def _kind_of(site: dict[str, Any]) -> str:
    implied = "ssh" if "host" in site else "local"
    kind = str(site.get("kind") or implied).strip().lower()
    return {"k8s": "kubernetes", "sky": "skypilot"}.get(kind, kind)


def checked_sites(mappings: list[dict[str, Any]], folder: Path) -> list[SiteConfig]:
    if len(mappings) > MAX_SITES:
        raise SettingError(("sites",), f"over the limit of {MAX_SITES} sites. Split the study.")
    sites: list[SiteConfig] = []
    for index, mapping in enumerate(mappings or [{}]):
        path = ("sites", index)
        kind = _kind_of(mapping)
        if kind not in KINDS:
            raise SettingError((*path, "kind"), f"unknown kind {kind!r}. {suggest(kind, KINDS)}")
        site = validate(KINDS[kind], mapping | {"kind": kind}, path)
        if isinstance(site, KubernetesConfig) and site.machine:
            needed = read_document(MACHINES / f"{site.machine}.yaml").data
            site = validate(KubernetesConfig, merged(needed, site.model_dump(exclude_unset=True)), path)
        if any(slug(other.name).lower() == slug(site.name).lower() for other in sites):
            raise SettingError((*path, "name"), f"two sites are named like {site.name!r}. Rename one.")
        if kind == "local" and any(other.kind == kind for other in sites):
            raise SettingError(path, "this machine is already a site. Give this one a `kind`, such as ssh.")
        if isinstance(site, SshConfig):
            if kind == "ssh" and not site.host:
                site.host = site.name
            if site.ssh_config:
                site.ssh_config = os.path.abspath(folder / typed_path(site.ssh_config))
        sites.append(site)
    return sites


def prices_of(sites: list[SiteConfig], general: str | None, document: Document) -> dict[str, Price]:
    """Return the price of each site that has one. `general` is the study's, for a site with none of its own."""
    prices = {}
    for index, site in enumerate(sites):
        given, path = _price_query(site, ("sites", index)) or (general, ("price",))
        if given is not None:
            source = "--price" if document.places.get(path, "").startswith("-") else "the study"
            price = priced(given, path, source)
            prices[site.name] = price
            if price.offer:
                price.usd_per_hour *= site.node_count
                if isinstance(site, SkyPilotConfig) and price.offer.startswith(f"{site.cloud.lower()}/"):
                    site.region = site.region or price.offer.split("/")[2]  # Or another price would be paid.
    return prices


def priced(given: str, path: KeyPath, source: str) -> Price:
    try:
        return price_of(given, f"typed in {source}")
    except InputError as error:
        raise SettingError(path, str(error)) from None


def _price_query(site: SiteConfig, path: KeyPath) -> tuple[str, KeyPath] | None:
    """Return a site's typed price or what to look up, with where it is written."""
    if site.price is not None:
        return site.price, (*path, "price")
    if site.cloud and site.instance:
        machine = "+".join(filter(None, (site.instance, site.accelerator)))
        parts = [site.cloud, machine, site.region]
        if site.spot:
            parts.append("spot")
        return "/".join(filter(None, parts)), (*path, "instance")
    if site.cloud or site.instance or site.region or site.spot or site.accelerator:
        raise SettingError(path, "to look a price up, give both `cloud` and `instance`. Or type a `price`.")
    return None
