"""Turn a document into a plan. Whatever can be known to be wrong is found here, before any install."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from evenbench.errors import InputError, SettingError
from evenbench.records.plan import Comparison, Contender, Diff, Plan
from evenbench.records.settings import NOT_WORK, marked
from evenbench.study.contenders import DeclaredContender, declared_contenders
from evenbench.study.divisions import check_open
from evenbench.study.document import Document
from evenbench.study.expectations import expectations_of
from evenbench.study.normalise import settle_spelling, workload_of
from evenbench.study.resolve import contender_for
from evenbench.study.schema import ConditionsConfig, DiffConfig, StudyConfig, Turns, fold_keys, takes_list, validate
from evenbench.study.scripts import files_of, with_their_imports
from evenbench.study.site_config import ClusterConfig, SiteConfig
from evenbench.study.sites import checked_sites, prices_of
from evenbench.study.sources import Versions, sides_of
from evenbench.study.sweeps import check_size, expand
from evenbench.study.tuning import tune_of, usual_budget_s
from evenbench.study.unused import check_all_used
from evenbench.study.variants import Place, WorkloadVariant, sized, variants_of, workload_params
from evenbench.system import machine
from evenbench.util.files import slug
from evenbench.util.redaction import redactor
from evenbench.workloads import Workload, workloads

WORKLOAD_TRAITS = ("family", "quality_floor", "shape", "path_keys", "shows_rate", "metrics")
#: A study's keys that its sites are not sent.
KEPT_HERE = ("sites", "price", "each_node")
#: A process's peak memory varies more than its paired times do.
MEMORY_THRESHOLD = 0.05


def make_plan(document: Document, nodes: int = 1, launched: Plan | None = None) -> Plan:
    """Plan a study for this machine, which leads `nodes` nodes. A site takes its versions from the `launched` plan."""
    resolved = {each.name: each for each in launched.contenders if each.source} if launched else {}
    try:
        return redactor.redacted(_plan(document, nodes, Versions(document.folder, resolved)), typed=True)
    except SettingError as error:
        raise document.located(error) from None


def _plan(document: Document, nodes: int, versions: Versions) -> Plan:
    settle_spelling(document.data)
    _lift_devices(document.data)
    conditions = {key: document.data[key] for key in ConditionsConfig.model_fields if key in document.data}
    for values in expand(conditions, lambda _: False, ())[0]:
        validate(ConditionsConfig, values, ())
    study = validate(StudyConfig, {key: value for key, value in document.data.items() if key not in conditions}, ())
    if not study.contenders:
        example = "evenbench run mnist-mlp -c torch -c jax, or evenbench run --cmd A --cmd B"
        raise SettingError((), f"nothing to compare. List `contenders` in a study, or try: {example}")
    sites = checked_sites(document.data["sites"], document.folder)
    if study.each_node and not any(isinstance(site, ClusterConfig) for site in sites):
        raise SettingError(("each_node",), "needs a Slurm or Kubernetes site. Give one, as with --site NAME.")
    place = replace(_place(document, sites, nodes), each_node=study.each_node)

    declared = declared_contenders(study.contenders, conditions, place.folder if place.is_here else None, _takes_list)
    variants = sized(variants_of(study.workloads), place) or [WorkloadVariant()]
    if study.quality_margin is not None:
        margin = {"quality_margin": study.quality_margin}
        variants = [replace(variant, values=margin | variant.values) for variant in variants]
    if len(sites) > 1:  # A lone site plans for itself, and knows its own GPUs.
        for variant in variants:
            if variant.has_sizes:
                document.data["workloads"][variant.path[-1]]["size"] = variant.values["size"]
    planned = _comparisons(study, variants, declared, place)
    if not document.is_generated:
        check_all_used(document, declared, planned)
    comparisons = [comparison for _, comparison in planned]
    diff = None if study.diff is None else validate(DiffConfig, fold_keys(study.diff, ("diff",)), ("diff",))
    if diff:
        comparisons = sides_of(comparisons, declared, diff, versions)
    else:
        _give_versions(comparisons, declared, versions)
    tune = tune_of(study, comparisons, len(sites))

    is_local = [site.kind for site in sites] == ["local"]
    return Plan(
        name=study.name or document.name,
        folder=str(document.folder),
        comparisons=comparisons,
        files=sorted({file for each in comparisons for contender in each.contenders for file in contender.files}),
        seed=study.seed,
        budget_s=study.budget or (usual_budget_s(comparisons[0]) if tune else None),
        rounds=study.rounds,
        full_rounds=study.full_rounds,
        timeout_s=study.timeout,
        turns=study.turns if "turns" in study.model_fields_set else _usual_turns(),
        margin=diff.threshold if diff else study.margin,
        diff=_thresholds(diff) if diff else None,
        tune=tune,
        why=study.why and not tune,
        interval=study.interval,
        memory_limit_bytes=study.memory_limit,
        profile=study.profile,
        largest_batch=study.largest_batch,
        each_node=study.each_node,
        expect=expectations_of(study.expect, comparisons),
        prices=prices_of(sites, study.price, document),
        sites=[] if is_local else [site.model_dump() for site in sites],
        study={} if is_local else {key: value for key, value in document.data.items() if key not in KEPT_HERE},
        has_peers=len(sites) > 1,
    )


def _give_versions(comparisons: list[Comparison], declared: list[DeclaredContender], versions: Versions) -> None:
    for comparison in comparisons:
        for contender, declaration in zip(comparison.contenders, declared, strict=True):
            if declaration.config.ref or declaration.config.project:
                versions.give(contender, declaration, declaration.config.ref, (*declaration.path, "ref"))


def _thresholds(diff: DiffConfig) -> Diff:
    usual = diff.threshold if "threshold" in diff.model_fields_set else MEMORY_THRESHOLD
    return Diff(threshold=diff.threshold, memory_threshold=diff.memory_threshold or usual, package=diff.package)


def _place(document: Document, sites: list[SiteConfig], nodes: int) -> Place:
    first = sites[0]
    promised = ["cuda", "cpu"] if first.has_gpus else ["cpu"]
    devices = machine.devices() if first.kind == "local" else promised
    nodes = max(nodes, *(site.node_count for site in sites))
    return Place(document.folder, devices, nodes, all(site.in_place for site in sites), sites)


def _takes_list(key: str) -> bool:
    return any(takes_list(workload.settings, key) for workload in workloads().values())


def _comparisons(
    study: StudyConfig, variants: list[WorkloadVariant], declared: list[DeclaredContender], place: Place
) -> list[tuple[WorkloadVariant, Comparison]]:
    """Make one for each variant of a workload, and each combination of the scripts' own settings."""
    script_params, script_swept = expand(study.params, lambda _: False, ("params",))
    check_size(len(variants) * len(script_params) * len(declared), ())
    try:
        json.dumps(study.params, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise SettingError(("params",), f"must hold only text, finite numbers and lists ({error}).") from None

    files = {declaration.name: files_of(declaration, place.folder) for declaration in declared}
    comparisons: list[tuple[WorkloadVariant, Comparison]] = []
    for variant in variants:
        workload = variant.workload
        shared = workload_params(variant, {}, variant.path, place)
        contenders = [contender_for(declaration, declared, variant, shared, place) for declaration in declared]
        for contender in contenders:
            of_workload = with_their_imports(workload.scripts(contender.params), place.folder) if workload else []
            contender.files = sorted({*files[contender.name], *of_workload})
            if workload and contender.check == "auto" and workload.differs_on_purpose(contenders[0], contender):
                contender.check = "quality"
        if study.division == "open":
            paths = [declaration.path for declaration in declared]
            check_open(variant, shared, list(zip(paths, contenders, strict=True)))
        traits = _traits(workload, shared, contenders)
        if "quality_margin" in variant.values:
            traits = {"quality_margin": study.quality_margin, "has_given_margin": True} | traits
        known = workload.settings.model_fields if workload else {}
        set_by_contenders = [key for contender in contenders for key in contender.params if key in known]
        workload_keys = list(dict.fromkeys([*shared, *set_by_contenders]))
        labels = workload.labels(shared) if workload else []
        for params in script_params:
            comparison = Comparison(
                id=f"{len(comparisons) + 1}-{slug(variant.name or 'commands')}",
                workload=variant.name,
                site=place.sites[0].name,
                params=params | shared,
                workload_keys=workload_keys,
                swept=list(dict.fromkeys([*variant.swept, *script_swept, *labels])),
                contenders=[
                    contender.model_copy(update={"params": params | contender.params}) for contender in contenders
                ],
                quality_target=shared.get("target"),
                division=study.division,
                **traits,
            )
            comparisons.append((variant, comparison))
    return comparisons


def _lift_devices(study: dict[str, Any]) -> None:
    """Turn counts of devices that all the workloads list into contenders, which are checked against each other."""
    entries = study["workloads"]
    counts = entries[0].get("devices") if entries else None
    is_shared = isinstance(counts, list) and all(entry.get("devices") == counts for entry in entries)
    named = (workload_of(entry, ("workloads", index)) for index, entry in enumerate(entries))
    if is_shared and "devices" not in study and all(workload.works_in_steps for workload in named):
        study["devices"] = counts
        study["workloads"] = [{key: value for key, value in entry.items() if key != "devices"} for entry in entries]


def _traits(workload: Workload | None, shared: dict[str, Any], contenders: list[Contender]) -> dict[str, Any]:
    """Return what a comparison keeps of its workload, so that it can be judged without it."""
    if not workload:
        return {"use": None, "family": None, "not_work": []}
    checking = workload.checking(shared)
    for contender in contenders:
        if contender.params != shared:
            checking.needs_own_trial |= workload.checking(contender.params).needs_own_trial
    traits = {key: getattr(workload, key) for key in WORKLOAD_TRAITS}
    traits |= {"use": workload.name, "checking": checking, "quality_metric": workload.quality_of(shared)}
    traits["not_work"] = marked(workload.settings, NOT_WORK)
    if "quality_margin" in shared:
        traits["quality_margin"] = shared["quality_margin"]
    return traits


def _usual_turns() -> Literal["auto", "all", "off"]:
    """Return this machine's own default, which suits a runner that is never calm."""
    value = os.environ.get("EVENBENCH_TURNS") or "auto"
    try:
        return TypeAdapter(Turns).validate_python(value)
    except ValidationError:
        raise InputError(f"EVENBENCH_TURNS is {value!r}. Set it to auto, all or off.") from None
