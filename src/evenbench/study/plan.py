"""Turns a document into a plan. Whatever can be known to be wrong is found here, before any install."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from evenbench import machine
from evenbench.catalog import Family, definitions
from evenbench.errors import SettingError
from evenbench.files import slug
from evenbench.records.plan import Checking, Comparison, Contender, Device, Plan
from evenbench.secrecy import vault
from evenbench.study.contenders import Declared, declared_contenders
from evenbench.study.document import Document, KeyPath
from evenbench.study.entries import workload_of
from evenbench.study.expectations import expectations_of
from evenbench.study.schema import Conditions, StudyKeys, fold_keys, takes_list, validate
from evenbench.study.scripts import files_of
from evenbench.study.site_keys import ClusterKeys, SiteKeys
from evenbench.study.sites import checked_sites, priced, prices_of
from evenbench.study.sizes import check_fit, choose_size, gpu_memory_of
from evenbench.study.sweeps import check_size, expand
from evenbench.workloads import Workload, workloads

WORKLOAD_TRAITS = ("quality_metric", "quality_floor", "shape", "path_keys")
#: A study's keys that its sites are not sent.
KEPT_HERE = ("sites", "price", "each_node")


@dataclass(frozen=True)
class Setting:
    """One workload, or none, at one combination of the sweeps."""

    name: str | None = None
    workload: Workload | None = None
    values: dict[str, Any] = field(default_factory=dict)
    swept: list[str] = field(default_factory=list)
    path: KeyPath = ()


@dataclass(frozen=True)
class Place:
    """What is known of the machine that is planned for."""

    folder: Path
    devices: list[str]
    nodes: int
    #: False if it has files of its own, which only it can check.
    is_here: bool
    sites: list[SiteKeys]


def make_plan(document: Document, nodes: int = 1) -> Plan:
    """`nodes` is how many this machine leads."""
    try:
        return vault.sealed(_plan(document, nodes), typed=True)
    except SettingError as error:
        raise document.located(error) from None


def _plan(document: Document, nodes: int) -> Plan:
    conditions = {key: document.data[key] for key in Conditions.model_fields if key in document.data}
    for values in expand(conditions, lambda _: False, ())[0]:
        validate(Conditions, values, ())
    study = validate(StudyKeys, {k: v for k, v in document.data.items() if k not in conditions}, ())
    if not study.contenders:
        example = "evenbench run mnist-mlp -c torch -c jax, or evenbench run --cmd A --cmd B"
        raise SettingError((), f"nothing to compare. List `contenders` in a study, or try: {example}")
    sites = checked_sites(study.sites, document.folder)
    if study.each_node and not any(isinstance(site, ClusterKeys) for site in sites):
        raise SettingError(("each_node",), "needs a Slurm or Kubernetes site. Give one, as with --site NAME.")
    is_alone = [site.kind for site in sites] == ["local"]
    devices = machine.devices() if sites[0].kind == "local" else ["cuda"] * sites[0].has_gpus + ["cpu"]
    nodes = max(nodes, *(site.node_count for site in sites))
    place = Place(document.folder, devices, nodes, all(site.in_place for site in sites), sites)

    def list_param(key: str) -> bool:
        return any(takes_list(workload.settings, key) for workload in workloads().values())

    declared = declared_contenders(study.contenders, conditions, place.folder if place.is_here else None, list_param)
    script_params, script_swept = expand(study.params, lambda _: False, ("params",))
    settings = _sized(_settings(study.workloads), place) or [Setting()]
    if len(sites) > 1:  # A lone site plans for itself, and knows its own GPUs.
        for setting in filter(_has_sizes, settings):
            document.data["workloads"][setting.path[-1]]["size"] = setting.values["size"]
    check_size(len(settings) * len(script_params) * len(declared), ())
    try:
        json.dumps(study.params, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise SettingError(("params",), f"must hold only text, finite numbers and lists ({error}).") from None

    files = {one.name: files_of(one, document.folder) for one in declared}
    comparisons: list[Comparison] = []
    for setting in settings:
        shared = _workload_params(setting, {}, setting.path, place)
        contenders = [_contender(one, declared, setting, shared, place) for one in declared]
        for contender in contenders:
            contender.files = files[contender.name]
        for params in script_params:
            comparisons.append(
                Comparison(
                    id=f"{len(comparisons) + 1}-{slug(setting.name or 'commands')}",
                    workload=setting.name,
                    use=setting.workload.name if setting.workload else None,
                    family=setting.workload.family if setting.workload else None,
                    site=sites[0].name,
                    params=params | shared,
                    workload_keys=list(shared),
                    swept=setting.swept + script_swept,
                    contenders=[one.model_copy(update={"params": params | one.params}) for one in contenders],
                    quality_target=shared.get("target"),
                    **{key: getattr(setting.workload, key) for key in WORKLOAD_TRAITS if setting.workload},
                    checking=setting.workload.checking(shared) if setting.workload else Checking(),
                    **{key: shared[key] for key in ("quality_margin",) if key in shared},
                )
            )
    return Plan(
        name=study.name or document.name,
        folder=str(document.folder),
        comparisons=comparisons,
        files=sorted(set().union(*files.values())),
        seed=study.seed,
        budget_s=study.budget,
        rounds=study.rounds,
        full_rounds=study.full_rounds,
        timeout_s=study.timeout,
        turns=study.turns,
        margin=study.margin,
        memory_limit_bytes=study.memory_limit,
        profile=study.profile,
        largest_batch=study.largest_batch,
        each_node=study.each_node,
        expect=expectations_of(study.expect, comparisons),
        prices=prices_of(sites, study.price, document),
        sites=[] if is_alone else [site.model_dump() for site in sites],
        study={} if is_alone else {key: value for key, value in document.data.items() if key not in KEPT_HERE},
        has_peers=len(sites) > 1,
    )


def _settings(entries: list[dict[str, Any]]) -> list[Setting]:
    settings = []
    for index, entry in enumerate(entries):
        path = ("workloads", index)
        workload = workload_of(entry, path)
        name = str(entry.get("name") or workload.name).strip()
        name = workload.name if name.lower() == workload.name else name
        given = {key: value for key, value in entry.items() if key not in ("name", "use")}
        listed = {
            k: v for k, v in workload.defaults.items() if isinstance(v, list) and not takes_list(workload.settings, k)
        }
        combinations, swept = expand(listed | given, partial(takes_list, workload.settings), path)
        # Two entries of one workload are told apart by what they set.
        twins = [other for other in entries if other is not entry and other.get("name") == entry.get("name")]
        fields = workload.settings.model_fields
        swept += [k for k in fields if k not in swept and any(o.get(k) != entry.get(k) for o in twins)]
        settings += [Setting(name, workload, values, swept, path) for values in combinations]
        check_size(len(settings), path)
    return settings


def _has_sizes(setting: Setting) -> bool:
    return bool(setting.workload and setting.workload.sizes)


def _sized(settings: list[Setting], place: Place) -> list[Setting]:
    """The size goes into the titles, so that no figure is read without it."""
    sized = [(one, one.workload) for one in settings if one.workload and one.workload.sizes]
    if not sized:
        return settings
    room = min(map(gpu_memory_of, place.sites))

    def fits(size: str) -> bool:
        resolved = ((workload, _workload_params(one, {"size": size}, one.path, place)) for one, workload in sized)
        return room > 0 and all(
            "architecture" not in params
            or workload.footprint(params, workload.gpu_precision(params)).likely_bytes < room
            for workload, params in resolved
        )

    asked = [cast(Any, validate(w.settings, w.defaults | one.values, one.path)).size for one, w in sized]
    size = choose_size(asked, sized[0][1].sizes, fits)
    return [
        replace(one, values=one.values | {"size": size}, swept=list(dict.fromkeys(["size", *one.swept])))
        if _has_sizes(one)
        else one
        for one in settings
    ]


def _workload_params(setting: Setting, own: dict[str, Any], path: KeyPath, place: Place) -> dict[str, Any]:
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


def _contender(
    declared: Declared,
    everyone: list[Declared],
    setting: Setting,
    shared: dict[str, Any],
    place: Place,
) -> Contender:
    keys, path = declared.keys, (*declared.path, "params")
    if setting.workload is None and not keys.command:
        example = "llm-serve" if keys.url else next(iter(workloads()))
        advice = f"Name one, as in: evenbench run {example} -c {keys.use or keys.url}"
        raise SettingError(declared.path, f"{declared.name} needs a workload. {advice}")
    params = shared
    if keys.params:
        known = setting.workload.settings.model_fields if setting.workload else {}
        # A script may have settings that the workload has never heard of.
        free = {key: value for key, value in keys.params.items() if keys.command and key not in known}
        own = fold_keys({key: value for key, value in keys.params.items() if key not in free}, path)
        if "size" in own and _has_sizes(setting):
            raise SettingError((*path, "size"), "holds for a whole study. Give it to the workload.")
        params = _workload_params(setting, own, path, place) | free

    device = None if keys.device == "auto" else keys.device
    if device is None and not (keys.command or keys.url):
        # One device for all, so that a framework is never ranked against another's hardware by default.
        automatic = [one.keys.use for one in everyone if one.keys.device == "auto" and one.keys.use]
        supported = (kind for kind in place.devices if all(kind in definitions()[use].devices for use in automatic))
        device = cast(Device, next(supported, "cpu"))
    if device == "cuda" and setting.workload and "precision" not in keys.model_fields_set:
        keys = keys.model_copy(update={"precision": setting.workload.gpu_precision(params)})
    skip, nodes = None, place.nodes if keys.nodes == "all" else keys.nodes
    if nodes > place.nodes:
        skip = f"it needs {nodes} nodes, and the site has {place.nodes}"
    elif keys.url and setting.workload and setting.workload.shape != "service":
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
            definition.families[setting.workload.family], params | keys.model_dump() | keys.options
        ):
            skip = f"{keys.use} runs {setting.workload.family} only with {limit}"
        elif keys.precision == "tf32" and device != "cuda":
            skip = f"tf32 exists only on cuda, and this would run on {device}"
    values = keys.model_dump(exclude={"name", "files", "params", "device", "price", "nodes"})
    price = priced(keys.price, (*declared.path, "price"), "the study") if keys.price else None
    contender = Contender(
        name=declared.name, device=device, params=params, skip=skip, price=price, nodes=nodes, **values
    )
    try:
        if setting.workload and not skip:
            setting.workload.admit(contender)
            if place.is_here and keys.use and not keys.command:
                check_fit(str(setting.name), setting.workload.footprint(params, keys.precision), device, place.sites[0])
    except SettingError as error:
        place_of_key = path if error.path[0] in keys.params else setting.path
        raise SettingError((*place_of_key, *error.path), f"for {declared.name}, {error}") from None
    return contender


def _unsupported(family: Family, asked: dict[str, Any]) -> str | None:
    missed = (key for key, values in family.only.items() if key in asked and asked[key] not in values)
    return next((f"{key}={' or '.join(map(json.dumps, family.only[key]))}" for key in missed), None)
