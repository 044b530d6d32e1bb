"""The rules of the open division: each contender chooses how to train, and the task is the same for all."""

from __future__ import annotations

from typing import Any

from evenbench.errors import SettingError
from evenbench.records.plan import Contender
from evenbench.records.settings import OWN_CHOICE, marked
from evenbench.study.document import KeyPath
from evenbench.study.variants import WorkloadVariant


def check_open(variant: WorkloadVariant, shared: dict[str, Any], contenders: list[tuple[KeyPath, Contender]]) -> None:
    workload = variant.workload
    if not workload or not workload.works_in_steps:
        advice = "Elsewhere, give a contender that differs on purpose `check: quality`."
        raise SettingError(("division",), f"`open` needs a workload that trains in steps and is graded. {advice}")
    if not shared.get("target"):
        raise SettingError(variant.path, "the open division races to a `target`. Give one, and real data.")
    free = marked(workload.settings, OWN_CHOICE)
    fixed = [key for key in workload.settings.model_fields if key not in free]
    for path, contender in contenders:
        for key in fixed:
            if contender.params.get(key) != shared.get(key):
                raise SettingError((*path, "params", key), "is the same for all, even in the open division. Remove it.")
        if workload.quality_of(contender.params) != workload.quality_of(shared):
            raise SettingError((*path, "params"), f"it must be graded by {workload.quality_of(shared)}, like the rest.")
