"""Refuses a typed setting that would affect no contender, since its results would pass for that setting's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evenbench.envs.catalog import definitions
from evenbench.errors import SettingError
from evenbench.records.plan import Comparison, Contender
from evenbench.study.contenders import DeclaredContender
from evenbench.study.document import Document, KeyPath, fold
from evenbench.study.schema import ConditionsConfig
from evenbench.study.variants import WorkloadVariant
from evenbench.workloads import Unused, Workload

#: What a server that is running already has settled for itself. Its `precision` chooses the check.
SETTLED_BY_A_SERVER = ("threads", "devices", "env")
FOR_SERVERS = ("served_as", "api_key_env", "headers")
OVERRIDDEN = Unused("every contender has its own")


@dataclass(frozen=True)
class Use:
    """What becomes of one typed value, for one contender in one comparison."""

    path: KeyPath
    value: Any
    #: None if it has an effect.
    unused: Unused | None


def check_all_used(
    document: Document, declared: list[DeclaredContender], planned: list[tuple[WorkloadVariant, Comparison]]
) -> None:
    """Raise SettingError for the first typed value that has no effect in any comparison."""
    uses: dict[tuple[str, str], list[Use]] = {}
    for variant, comparison in planned:
        for declaration, contender in zip(declared, comparison.contenders, strict=True):
            found = [
                *_shared_settings(document, variant, comparison, declaration, contender),
                *_own_settings(variant.workload, declaration, contender),
                *_keys(document, variant.workload, declaration, contender),
            ]
            # By name and value, since a flag, a group or an anchor puts one typed value in several places.
            for use in found:
                uses.setdefault((fold(use.path[-1]), repr(use.value)), []).append(use)
    for alike in uses.values():
        first = alike[0]
        if first.unused and first.value is not None and all(_is_mistake(document, use) for use in alike):
            advice = "Leave it out, or change that."
            raise SettingError(first.path, f"{first.path[-1]} affects no contender: {first.unused.reason}. {advice}")


def _is_mistake(document: Document, use: Use) -> bool:
    """False if it has an effect, or may have had before flags changed its study."""
    place = document.place_of(use.path)
    if not use.unused or not place:  # With no place it was sent to this site, and checked before.
        return False
    if place.startswith("-"):
        return True
    flagged = [path for path, origin in document.places.items() if origin.startswith("-") and path]
    has_other_contenders = ("contenders",) in flagged
    return not has_other_contenders and not any(path[-1] in (use.unused.cause, use.path[-1]) for path in flagged)


def _shared_settings(
    document: Document,
    variant: WorkloadVariant,
    comparison: Comparison,
    declaration: DeclaredContender,
    contender: Contender,
) -> Iterator[Use]:
    """Follow the workload's settings, and the study's `params`."""
    overridden = set(map(fold, declaration.config.params))
    if workload := variant.workload:
        unused = _unused_settings(workload, contender)
        if comparison.division == "closed":
            unused |= dict.fromkeys(overridden - set(workload.comparison_keys), OVERRIDDEN)
        typed = document.data["workloads"][variant.path[-1]]
        for key in filter(typed.__contains__, variant.values):
            yield Use((*variant.path, key), variant.values[key], unused.get(key))
    for key, value in document.data["params"].items():
        why = None
        if key in comparison.workload_keys:
            why = Unused(f"{variant.name} has a setting of that name, which belongs under `workloads`")
        elif key == "quality_margin":
            why = Unused("it is a key of the study itself, and no setting of a script")
        elif not contender.command:
            why = Unused("`params` are for scripts, and none has a `command`", "command")
        elif key in declaration.config.params:
            why = OVERRIDDEN
        yield Use(("params", key), value, why)


def _own_settings(workload: Workload | None, declaration: DeclaredContender, contender: Contender) -> Iterator[Use]:
    """Follow a contender's own `params`, and its `options` that are not at their defaults."""
    of_study = Unused("it holds for the whole study, so it belongs at the top")
    unused = _unused_settings(workload, contender) if workload else {"quality_margin": of_study}
    for key, value in declaration.config.params.items():
        yield Use((*declaration.path, "params", key), value, unused.get(fold(key)))
    for key, value in contender.options.items():
        if value != definitions()[contender.use or ""].options[key]:
            yield Use((*declaration.path, "options", key), value, unused.get(key))


def _unused_settings(workload: Workload, contender: Contender) -> dict[str, Unused]:
    # A script may read any of them, but a server is only sent requests.
    if contender.command and not workload.takes_endpoints:
        return {}
    is_runner = contender.use and not contender.command
    family = definitions()[contender.use or ""].families.get(workload.family) if is_runner else None
    ignored = Unused(f"{contender.use} does not read it for {workload.name}", "use")
    return dict.fromkeys(family.ignores if family else (), ignored) | workload.unused(contender)


def _keys(
    document: Document, workload: Workload | None, declaration: DeclaredContender, contender: Contender
) -> Iterator[Use]:
    """Follow a contender's other keys, and the study's conditions and extras."""
    unused = _unused_settings(workload, contender) if workload else {}  # `devices` is both.
    if contender.is_endpoint:
        unused |= dict.fromkeys(SETTLED_BY_A_SERVER, Unused("the server at a `url` is running already", "url"))
    if not (workload and workload.takes_endpoints) and not contender.url:
        unused |= dict.fromkeys(FOR_SERVERS, Unused("it is for a server, and the workload sends no requests"))
    if not contender.image:
        unused["runtime"] = Unused("it is for a contender with an `image`", "image")
    typed = document.data["contenders"][declaration.path[-1]]
    for key, value in typed.items():
        if value not in ("auto", {}):
            yield Use((*declaration.path, key), value, unused.get(key))
    for key in ConditionsConfig.model_fields:
        if key in document.data:
            yield Use((key,), document.data[key], OVERRIDDEN if key in typed else unused.get(key))
    if document.data.get("profile") is True:
        has_steps = not workload or workload.works_in_steps
        yield Use(("profile",), True, None if has_steps else Unused("only a workload that works in steps is profiled"))
    if document.data.get("largest_batch") is True:
        grows = workload and workload.takes_any_batch
        yield Use(("largest_batch",), True, None if grows else Unused("only foundation models' batches are searched"))
