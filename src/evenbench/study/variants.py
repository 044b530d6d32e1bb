"""Expand a study's workloads into variants, one for each combination of the sweeps, and settle their settings."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from evenbench.errors import SettingError
from evenbench.study.document import KeyPath
from evenbench.study.normalise import workload_of
from evenbench.study.schema import takes_list, validate
from evenbench.study.site_config import SiteConfig
from evenbench.study.sizes import choose_size, gpu_memory_of
from evenbench.study.sweeps import check_size, expand
from evenbench.workloads import Workload


@dataclass(frozen=True)
class WorkloadVariant:
    """One workload, or none, at one combination of the sweeps."""

    name: str | None = None
    workload: Workload | None = None
    values: dict[str, Any] = field(default_factory=dict)
    swept: list[str] = field(default_factory=list)
    path: KeyPath = ()

    @property
    def has_sizes(self) -> bool:
        return bool(self.workload and self.workload.sizes)


@dataclass(frozen=True)
class Place:
    """What is known of the machine that is planned for."""

    folder: Path
    devices: list[str]
    nodes: int
    #: False if it has files of its own, which only it can check.
    is_here: bool
    sites: list[SiteConfig]
    #: True if each node, and the job on all of them, will plan for itself.
    each_node: bool = False


def variants_of(entries: list[dict[str, Any]]) -> list[WorkloadVariant]:
    variants = []
    for index, entry in enumerate(entries):
        path = ("workloads", index)
        workload = workload_of(entry, path)
        name = str(entry.get("name") or workload.name).strip()
        if name.lower() == workload.name:
            name = workload.name
        given = {key: value for key, value in entry.items() if key not in ("name", "use")}
        swept_by_default = {
            key: value
            for key, value in workload.defaults.items()
            if isinstance(value, list) and not takes_list(workload.settings, key)
        }
        combinations, swept = expand(swept_by_default | given, partial(takes_list, workload.settings), path)
        # Two entries of one workload are told apart by what they set.
        twins = [other for other in entries if other is not entry and other.get("name") == entry.get("name")]
        for key in workload.settings.model_fields:
            if key not in swept and any(twin.get(key) != entry.get(key) for twin in twins):
                swept.append(key)
        variants += [WorkloadVariant(name, workload, values, swept, path) for values in combinations]
        check_size(len(variants), path)
    return variants


def sized(variants: list[WorkloadVariant], place: Place) -> list[WorkloadVariant]:
    """Choose one size for the whole study. It goes into the titles, so that no figure is read without it."""
    with_sizes = [(variant, variant.workload) for variant in variants if variant.workload and variant.has_sizes]
    if not with_sizes:
        return variants
    room = min(map(gpu_memory_of, place.sites))

    def likely_bytes(variant: WorkloadVariant, workload: Workload, size: str) -> int:
        params = workload_params(variant, {"size": size}, variant.path, place)
        return workload.footprint(params, workload.gpu_precision(params)).likely_bytes

    def fits(size: str) -> bool:
        return room > 0 and all(likely_bytes(variant, workload, size) < room for variant, workload in with_sizes)

    asked = [
        validate(workload.settings, workload.defaults | variant.values, variant.path).model_dump()["size"]
        for variant, workload in with_sizes
    ]
    size = choose_size(asked, with_sizes[0][1].sizes, fits)
    return [_with_size(variant, size) if variant.has_sizes else variant for variant in variants]


def workload_params(variant: WorkloadVariant, changes: dict[str, Any], path: KeyPath, place: Place) -> dict[str, Any]:
    """Validate and resolve a variant's settings, with a contender's changes on top."""
    workload = variant.workload
    if workload is None:
        return changes
    values = workload.defaults | variant.values | changes
    checked = validate(workload.settings, values, path)
    if not place.is_here and any(_is_elsewhere(str(values.get(key))) for key in workload.path_keys):
        return checked.model_dump(mode="json")  # The site resolves them for itself.
    try:
        return workload.resolve(checked, place.folder)
    except SettingError as error:
        raise SettingError((*path, *error.path), str(error)) from None


def _with_size(variant: WorkloadVariant, size: str) -> WorkloadVariant:
    return replace(variant, values=variant.values | {"size": size}, swept=list(dict.fromkeys(["size", *variant.swept])))


def _is_elsewhere(name: str) -> bool:
    return name.startswith(("/", "~")) and not os.path.exists(os.path.expanduser(name))
