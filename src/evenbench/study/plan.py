"""Turns a document into a plan. Whatever can be known to be wrong is found here, before any install."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from typing import Any, cast

from evenbench.errors import SettingError
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.records.settings import NOT_WORK, marked
from evenbench.study.contenders import declared_contenders
from evenbench.study.divisions import check_open
from evenbench.study.document import Document
from evenbench.study.expectations import expectations_of
from evenbench.study.normalise import workload_of
from evenbench.study.resolve import Place, WorkloadVariant, contender_for, workload_params
from evenbench.study.schema import ConditionsConfig, StudyConfig, takes_list, validate
from evenbench.study.scripts import files_of
from evenbench.study.site_config import ClusterConfig
from evenbench.study.sites import checked_sites, prices_of
from evenbench.study.sizes import choose_size, gpu_memory_of
from evenbench.study.sweeps import check_size, expand
from evenbench.system import machine
from evenbench.util.files import slug
from evenbench.util.redaction import redactor
from evenbench.workloads import workloads

WORKLOAD_TRAITS = ("family", "quality_floor", "shape", "path_keys", "shows_rate", "metrics")
#: A study's keys that its sites are not sent.
KEPT_HERE = ("sites", "price", "each_node")


def make_plan(document: Document, nodes: int = 1) -> Plan:
    """`nodes` is how many this machine leads."""
    try:
        return redactor.redacted(_plan(document, nodes), typed=True)
    except SettingError as error:
        raise document.located(error) from None


def _plan(document: Document, nodes: int) -> Plan:
    _lift_devices(document.data)
    conditions = {key: document.data[key] for key in ConditionsConfig.model_fields if key in document.data}
    for values in expand(conditions, lambda _: False, ())[0]:
        validate(ConditionsConfig, values, ())
    study = validate(StudyConfig, {k: v for k, v in document.data.items() if k not in conditions}, ())
    if not study.contenders:
        example = "evenbench run mnist-mlp -c torch -c jax, or evenbench run --cmd A --cmd B"
        raise SettingError((), f"nothing to compare. List `contenders` in a study, or try: {example}")
    sites = checked_sites(study.sites, document.folder)
    if study.each_node and not any(isinstance(site, ClusterConfig) for site in sites):
        raise SettingError(("each_node",), "needs a Slurm or Kubernetes site. Give one, as with --site NAME.")
    is_alone = [site.kind for site in sites] == ["local"]
    devices = machine.devices() if sites[0].kind == "local" else ["cuda"] * sites[0].has_gpus + ["cpu"]
    nodes = max(nodes, *(site.node_count for site in sites))
    place = Place(document.folder, devices, nodes, all(site.in_place for site in sites), sites)

    def list_param(key: str) -> bool:
        return any(takes_list(workload.settings, key) for workload in workloads().values())

    declared = declared_contenders(study.contenders, conditions, place.folder if place.is_here else None, list_param)
    script_params, script_swept = expand(study.params, lambda _: False, ("params",))
    settings = _sized(_settings(study.workloads), place) or [WorkloadVariant()]
    if len(sites) > 1:  # A lone site plans for itself, and knows its own GPUs.
        for setting in (one for one in settings if one.has_sizes):
            document.data["workloads"][setting.path[-1]]["size"] = setting.values["size"]
    check_size(len(settings) * len(script_params) * len(declared), ())
    try:
        json.dumps(study.params, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise SettingError(("params",), f"must hold only text, finite numbers and lists ({error}).") from None

    files = {one.name: files_of(one, document.folder) for one in declared}
    comparisons: list[Comparison] = []
    for setting in settings:
        shared = workload_params(setting, {}, setting.path, place)
        contenders = [contender_for(one, declared, setting, shared, place) for one in declared]
        for contender in contenders:
            contender.files = files[contender.name]
            if setting.workload and setting.workload.differs_on_purpose(contenders[0], contender):
                contender.check = "quality" if contender.check == "auto" else contender.check
        if study.division == "open":
            check_open(setting, shared, list(zip((one.path for one in declared), contenders, strict=True)))
        traits = _traits(setting, shared, contenders)
        labels = setting.workload.labels(shared) if setting.workload else []
        for params in script_params:
            comparisons.append(
                Comparison(
                    id=f"{len(comparisons) + 1}-{slug(setting.name or 'commands')}",
                    workload=setting.name,
                    site=sites[0].name,
                    params=params | shared,
                    workload_keys=list(shared),
                    swept=list(dict.fromkeys([*setting.swept, *script_swept, *labels])),
                    contenders=[one.model_copy(update={"params": params | one.params}) for one in contenders],
                    quality_target=shared.get("target"),
                    division=study.division,
                    **traits,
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


def _lift_devices(study: dict[str, Any]) -> None:
    """Counts of devices that all the workloads list become contenders, which are held against each other."""
    entries = study["workloads"]
    counts = entries[0].get("devices") if entries else None
    is_shared = isinstance(counts, list) and all(entry.get("devices") == counts for entry in entries)
    named = (workload_of(entry, ("workloads", index)) for index, entry in enumerate(entries))
    if is_shared and "devices" not in study and all(workload.works_in_steps for workload in named):
        study["devices"] = counts
        study["workloads"] = [{key: value for key, value in entry.items() if key != "devices"} for entry in entries]


def _traits(setting: WorkloadVariant, shared: dict[str, Any], contenders: list[Contender]) -> dict[str, Any]:
    """What a comparison keeps of its workload, so that it can be judged without it."""
    if not (workload := setting.workload):
        return {"use": None, "family": None, "not_work": []}
    checking = workload.checking(shared)
    for own in (workload.checking(one.params) for one in contenders if one.params != shared):
        checking.needs_own_trial |= own.needs_own_trial
    traits = {key: getattr(workload, key) for key in WORKLOAD_TRAITS} | {"use": workload.name, "checking": checking}
    margin = {key: shared[key] for key in ("quality_margin",) if key in shared}
    return (
        traits
        | margin
        | {"quality_metric": workload.quality_of(shared), "not_work": marked(workload.settings, NOT_WORK)}
    )


def _settings(entries: list[dict[str, Any]]) -> list[WorkloadVariant]:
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
        settings += [WorkloadVariant(name, workload, values, swept, path) for values in combinations]
        check_size(len(settings), path)
    return settings


def _sized(settings: list[WorkloadVariant], place: Place) -> list[WorkloadVariant]:
    """The size goes into the titles, so that no figure is read without it."""
    sized = [(one, one.workload) for one in settings if one.workload and one.workload.sizes]
    if not sized:
        return settings
    room = min(map(gpu_memory_of, place.sites))

    def fits(size: str) -> bool:
        resolved = ((workload, workload_params(one, {"size": size}, one.path, place)) for one, workload in sized)
        return room > 0 and all(
            workload.footprint(params, workload.gpu_precision(params)).likely_bytes < room
            for workload, params in resolved
        )

    asked = [cast(Any, validate(w.settings, w.defaults | one.values, one.path)).size for one, w in sized]
    size = choose_size(asked, sized[0][1].sizes, fits)
    return [
        replace(one, values=one.values | {"size": size}, swept=list(dict.fromkeys(["size", *one.swept])))
        if one.has_sizes
        else one
        for one in settings
    ]
