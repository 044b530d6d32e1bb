"""Fit one contender to one variant of a workload: its settings and its device, or why it is skipped."""

from __future__ import annotations

import json
import os
from typing import Any, cast

from evenbench.envs.catalog import definitions
from evenbench.envs.cuda_fit import fit_of
from evenbench.errors import SettingError
from evenbench.records.plan import Contender, Device
from evenbench.study.contenders import DeclaredContender
from evenbench.study.document import KeyPath
from evenbench.study.request import SERVER_WORKLOAD
from evenbench.study.schema import ContenderConfig, fold_keys
from evenbench.study.sites import priced
from evenbench.study.sizes import check_fit
from evenbench.study.variants import Place, WorkloadVariant, workload_params
from evenbench.system import machine
from evenbench.system.nvml import visible_gpus
from evenbench.util.units import count_of
from evenbench.workloads import Workload, workloads

#: The keys that don't go into the plan as they were typed.
RESOLVED_KEYS = {"name", "files", "params", "device", "price", "nodes", "devices", "attach", "ref", "project"}


def contender_for(
    declared: DeclaredContender,
    everyone: list[DeclaredContender],
    variant: WorkloadVariant,
    shared: dict[str, Any],
    place: Place,
) -> Contender:
    config = declared.config
    workload = variant.workload
    path = (*declared.path, "params")
    if workload is None and not config.command:
        example = SERVER_WORKLOAD if config.url else next(iter(workloads()))
        advice = f"Name one, as in: evenbench run {example} -c {config.use or config.url}"
        raise SettingError(declared.path, f"{declared.name} needs a workload. {advice}")
    if config.devices and (config.command or (workload and "devices" in workload.settings.model_fields)):
        config = config.model_copy(update={"params": {"devices": config.devices} | config.params})
    params = _params(config, variant, path, place) if config.params else shared
    device = _device(config, everyone, place)
    if device == "cuda" and workload and "precision" not in config.model_fields_set:
        config = config.model_copy(update={"precision": workload.gpu_precision(params)})

    contender = Contender(
        name=declared.name,
        device=device,
        params=params,
        price=priced(config.price, (*declared.path, "price"), "the study") if config.price else None,
        nodes=place.nodes if config.nodes == "all" else config.nodes,
        attach=config.attach and bool(config.command) and (workload is None or workload.shape == "stepped"),
        **config.model_dump(exclude=RESOLVED_KEYS),
    )
    contender.skip = _reason_to_skip(contender, config, workload, place)
    if not contender.skip and place.sites[0].kind == "local":
        _fit_to_gpu(contender, workload)
    if workload and not contender.skip:
        gpus = _gpus_per_node(place) if device == "cuda" and place.sites[0].kind == "local" else None
        try:
            if gpus:
                contender.params = workload.params_on_gpus(contender, gpus, given={*variant.values, *config.params})
            _admit(contender, str(variant.name), workload, place)
        except SettingError as error:
            where = path if error.path[0] in config.params else variant.path
            raise SettingError((*where, *error.path), f"for {declared.name}, {error}") from None
    return contender


def _params(config: ContenderConfig, variant: WorkloadVariant, path: KeyPath, place: Place) -> dict[str, Any]:
    known = variant.workload.settings.model_fields if variant.workload else {}
    # A script may have settings that the workload has never heard of.
    of_script = {key: value for key, value in config.params.items() if config.command and key not in known}
    changes = fold_keys({key: value for key, value in config.params.items() if key not in of_script}, path)
    if "size" in changes and variant.has_sizes:
        raise SettingError((*path, "size"), "holds for a whole study. Give it to the workload.")
    return workload_params(variant, changes, path, place) | of_script


def _device(config: ContenderConfig, everyone: list[DeclaredContender], place: Place) -> Device | None:
    if config.device != "auto":
        return config.device
    if config.command or config.url:
        return None
    # One device for all, so that a framework is never ranked against another's hardware by default.
    automatic = [other.config.use for other in everyone if other.config.device == "auto" and other.config.use]
    usual = [set(definitions()[use].devices) - set(definitions()[use].on_request) for use in automatic]
    shared = (device for device in place.devices if all(device in devices for devices in usual))
    return cast(Device, next(shared, "cpu"))


def _reason_to_skip(
    contender: Contender, config: ContenderConfig, workload: Workload | None, place: Place
) -> str | None:
    if contender.nodes > place.nodes:
        return f"it needs {contender.nodes} nodes, and the site has {place.nodes}"
    if workload and contender.url and not workload.takes_endpoints:
        return f"a server can't run {workload.name}"
    if workload and contender.use and not contender.command:
        lacking = _what_its_runner_lacks(contender.use, contender, config, workload)
        if lacking or place.each_node:
            return lacking
        return workload.reason_to_skip(contender, _gpus_per_node(place))
    return None


def _gpus_per_node(place: Place) -> int | None:
    """Return None where none are known, as on a login node."""
    site = place.sites[0]
    if site.kind == "local":
        return len(visible_gpus() or machine.amd_gpus()) or None
    return site.gpu_count if site.has_gpus else None


def _fit_to_gpu(contender: Contender, workload: Workload | None) -> None:
    """Pin an older build where the locked one does not run on this driver or GPU, or skip it if none does."""
    is_locked = not (contender.python or contender.image or contender.source)
    if not contender.use or not is_locked or contender.device not in (None, "cuda"):
        return
    lock = definitions()[contender.use].lock_file(workload.family if workload else None, "cuda")
    fit = fit_of(lock, contender.packages, {**os.environ, **contender.env})
    if fit.pin:
        contender.packages = [*contender.packages, fit.pin]
    elif fit.obstacle and contender.device:  # A script that names no device may well run on the CPU.
        can_use_cpu = "cpu" in definitions()[contender.use].devices
        contender.skip = fit.obstacle + (", or set `device: cpu`" if can_use_cpu else "")


def _what_its_runner_lacks(use: str, contender: Contender, config: ContenderConfig, workload: Workload) -> str | None:
    definition = definitions()[use]
    device = contender.device
    if not (family := definition.families.get(workload.family)):
        return f"{use} has no runner for {workload.family} workloads"
    if contender.nodes > 1 and not family.spans_nodes:
        return f"{use} runs {workload.name} on one node"
    if device not in definition.devices:
        return f"{use} does not run on {device}"
    asked = contender.params | config.model_dump(exclude={"devices"}) | config.options | {"device": device}
    for key, values in family.only.items():
        if key in asked and asked[key] not in values:
            return f"{use} runs {workload.family} only with {key}={' or '.join(map(json.dumps, values))}"
    if contender.precision == "int8" and "precision" not in family.only:
        return f"{use} does not run {workload.name} in int8"
    features = workload.features(contender.params) | {device, contender.precision} if family.lacks else set()
    if lacking := [words for words, together in family.lacks.items() if together <= features]:
        return f"{use} lacks {' and '.join(lacking)}"
    if (config.devices or 1) > 1 and "devices" not in workload.settings.model_fields:
        return f"{workload.name} takes no `devices`. See its own settings"
    if config.precision == "tf32" and device != "cuda":
        return f"tf32 exists only on cuda, and this would run on {device}"
    return None


def _admit(contender: Contender, name: str, workload: Workload, place: Place) -> None:
    """Raise SettingError if the settings don't fit the contender or the machine."""
    site = place.sites[0]
    workload.admit(contender)
    counting_devices = workload.local_devices(contender.params) if site.kind == "local" else None
    if counting_devices:
        _check_devices(contender, counting_devices)
    if place.is_here and contender.use and not contender.command:
        check_fit(name, workload.footprint(contender.params, contender.precision), contender.device, site)


def _check_devices(contender: Contender, key: str) -> None:
    if contender.device == "cuda":
        present = len(visible_gpus() or machine.amd_gpus())
        there = f"{count_of(present, 'GPU')} can be seen here. Mind CUDA_VISIBLE_DEVICES"
    else:
        present = len(machine.usable_cores()[: contender.threads]) if contender.device == "cpu" else 1
        there = f"it has {count_of(present, 'core' if contender.device == 'cpu' else 'device')}. Ask for fewer"
    if contender.device and contender.params[key] > max(1, present):
        raise SettingError((key,), f"{contender.params[key]} {key} are asked for, but {there}.")
