"""The prices of a study's sites."""

from __future__ import annotations

from evenbench.errors import InputError, SettingError
from evenbench.prices import price_of
from evenbench.records.prices import Price
from evenbench.study.document import Document, KeyPath
from evenbench.study.schema import SiteKeys


def prices_of(sites: list[SiteKeys], general: str | None, document: Document) -> dict[str, Price]:
    prices = {}
    for index, site in enumerate(sites):
        given, path = _given(site, ("sites", index)) or (general, ("price",))
        if given is not None:
            source = "--price" if document.places.get(path, "").startswith("-") else "the study"
            prices[site.name] = priced(given, path, source)
    return prices


def priced(given: str, path: KeyPath, source: str) -> Price:
    try:
        return price_of(given, f"typed in {source}")
    except InputError as error:
        raise SettingError(path, str(error)) from None


def _given(site: SiteKeys, path: KeyPath) -> tuple[str, KeyPath] | None:
    if site.price is not None:
        return site.price, (*path, "price")
    if site.cloud and site.instance:
        machine = "+".join(filter(None, (site.instance, site.accelerator)))
        return "/".join(filter(None, (site.cloud, machine, site.region, "spot" * site.spot))), (*path, "instance")
    if site.cloud or site.instance or site.region or site.spot or site.accelerator:
        raise SettingError(path, "to look a price up, give both `cloud` and `instance`. Or type a `price`.")
    return None
