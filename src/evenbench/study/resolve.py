"""Fits one contender to one setting of a workload: its parameters and its device, or why it is skipped."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from evenbench.envs.catalog import Family, definitions
from evenbench.errors import SettingError
from evenbench.records.plan import Contender, Device
from evenbench.study.contenders import DeclaredContender
from evenbench.study.document import KeyPath
from evenbench.study.schema import fold_keys, validate
from evenbench.study.site_config import SiteConfig
from evenbench.study.sites import priced
from evenbench.study.sizes import check_fit
from evenbench.system import machine
from evenbench.system.nvml import visible_gpus
from evenbench.util.units import count_of
from evenbench.workloads import Workload, workloads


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


def workload_params(setting: WorkloadVariant, own: dict[str, Any], path: KeyPath, place: Place) -> dict[str, Any]:
    if setting.workload is None:
        return own
    values = setting.workload.defaults | setting.values | own
    checked = validate(setting.workload.settings, values, path)
    paths = (str(values.get(key)) for key in setting.workload.path_keys)
    if not place.is_here and any(
        name.startswith(("/", "~")) and not os.path.exists(os.path.expanduser(name)) for name in paths
    ):
        return checked.model_dump(mode="json")
    try:
        return setting.workload.resolve(checked, place.folder)
    except SettingError as error:
        raise SettingError((*path, *error.path), str(error)) from None


def contender_for(
    declared: DeclaredContender,
    everyone: list[DeclaredContender],
    setting: WorkloadVariant,
    shared: dict[str, Any],
    place: Place,
) -> Contender:
    keys, path = declared.config, (*declared.path, "params")
    if setting.workload is None and not keys.command:
        example = "llm-serve" if keys.url else next(iter(workloads()))
        advice = f"Name one, as in: evenbench run {example} -c {keys.use or keys.url}"
        raise SettingError(declared.path, f"{declared.name} needs a workload. {advice}")
    params, known = shared, setting.workload.settings.model_fields if setting.workload else {}
    if keys.devices and (keys.command or "devices" in known):
        keys = keys.model_copy(update={"params": {"devices": keys.devices} | keys.params})
    if keys.params:
        # A script may have settings that the workload has never heard of.
        free = {key: value for key, value in keys.params.items() if keys.command and key not in known}
        own = fold_keys({key: value for key, value in keys.params.items() if key not in free}, path)
        if "size" in own and setting.has_sizes:
            raise SettingError((*path, "size"), "holds for a whole study. Give it to the workload.")
        params = workload_params(setting, own, path, place) | free

    device = None if keys.device == "auto" else keys.device
    if device is None and not (keys.command or keys.url):
        # One device for all, so that a framework is never ranked against another's hardware by default.
        automatic = [one.config.use for one in everyone if one.config.device == "auto" and one.config.use]
        usual = [set(definitions()[use].devices) - set(definitions()[use].on_request) for use in automatic]
        supported = (kind for kind in place.devices if all(kind in own for own in usual))
        device = cast(Device, next(supported, "cpu"))
    if device == "cuda" and setting.workload and "precision" not in keys.model_fields_set:
        keys = keys.model_copy(update={"precision": setting.workload.gpu_precision(params)})
    skip, nodes = None, place.nodes if keys.nodes == "all" else keys.nodes
    if nodes > place.nodes:
        skip = f"it needs {nodes} nodes, and the site has {place.nodes}"
    elif keys.url and setting.workload and not setting.workload.takes_endpoints:
        skip = f"a server can't run {setting.workload.name}"
    elif keys.use and not keys.command and setting.workload:
        definition = definitions()[keys.use]
        if setting.workload.family not in definition.families:
            skip = f"{keys.use} has no runner for {setting.workload.family} workloads"
        elif nodes > 1 and not definition.families[setting.workload.family].spans_nodes:
            skip = f"{keys.use} runs {setting.workload.name} on one node"
        elif device not in definition.devices:
            skip = f"{keys.use} does not run on {device}"
        elif limit := _unsupported(
            definition.families[setting.workload.family],
            params | keys.model_dump(exclude={"devices"}) | keys.options | {"device": device},
        ):
            skip = f"{keys.use} runs {setting.workload.family} only with {limit}"
        elif lacking := _lacking(definition.families[setting.workload.family], setting.workload, params, device):
            skip = f"{keys.use} lacks {lacking}"
        elif (keys.devices or 1) > 1 and "devices" not in known:
            skip = f"{setting.workload.name} takes no `devices`. See its own settings"
        elif keys.precision == "tf32" and device != "cuda":
            skip = f"tf32 exists only on cuda, and this would run on {device}"
    values = keys.model_dump(exclude={"name", "files", "params", "device", "price", "nodes", "devices"})
    price = priced(keys.price, (*declared.path, "price"), "the study") if keys.price else None
    contender = Contender(
        name=declared.name, device=device, params=params, skip=skip, price=price, nodes=nodes, **values
    )
    try:
        if setting.workload and not skip:
            setting.workload.admit(contender)
            if place.sites[0].kind == "local" and (key := setting.workload.local_devices(params)):
                _check_devices(contender, key)
            if place.is_here and keys.use and not keys.command:
                check_fit(str(setting.name), setting.workload.footprint(params, keys.precision), device, place.sites[0])
    except SettingError as error:
        place_of_key = path if error.path[0] in keys.params else setting.path
        raise SettingError((*place_of_key, *error.path), f"for {declared.name}, {error}") from None
    return contender


def _check_devices(contender: Contender, key: str) -> None:
    if contender.device == "cuda":
        present = len(visible_gpus())
        there = f"{count_of(present, 'GPU')} can be seen here. Mind CUDA_VISIBLE_DEVICES"
    else:
        present = len(machine.usable_cores()[: contender.threads]) if contender.device == "cpu" else 1
        there = f"it has {count_of(present, 'core' if contender.device == 'cpu' else 'device')}. Ask for fewer"
    if contender.device and contender.params[key] > max(1, present):
        raise SettingError((key,), f"{contender.params[key]} {key} are asked for, but {there}.")


def _lacking(family: Family, workload: Workload, params: dict[str, Any], device: str | None) -> str:
    asked = workload.features(params) | {device} if family.lacks else set()
    return " and ".join(words for words, together in family.lacks.items() if together <= asked)


def _unsupported(family: Family, asked: dict[str, Any]) -> str | None:
    missed = (key for key, values in family.only.items() if key in asked and asked[key] not in values)
    return next((f"{key}={' or '.join(map(json.dumps, family.only[key]))}" for key in missed), None)
