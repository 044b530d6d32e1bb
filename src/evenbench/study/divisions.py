"""The rules of the open division: all else may differ, but not the task."""

from __future__ import annotations

from typing import Any

from evenbench.errors import SettingError
from evenbench.records.plan import Contender
from evenbench.study.document import KeyPath
from evenbench.study.resolve import WorkloadVariant

TASK_KEYS = ("synthetic", "image_size", "channels", "samples", "targets", "target", "grade_every")


def check_open(setting: WorkloadVariant, shared: dict[str, Any], contenders: list[tuple[KeyPath, Contender]]) -> None:
    workload = setting.workload
    if not workload or not workload.works_in_steps:
        advice = "Elsewhere, give a contender that differs on purpose `check: quality`."
        raise SettingError(("division",), f"`open` needs a workload that trains in steps and is graded. {advice}")
    if not shared.get("target"):
        raise SettingError(setting.path, "the open division races to a `target`. Give one, and real data.")
    for path, contender in contenders:
        for key in (*workload.path_keys, *TASK_KEYS):
            if contender.params.get(key) != shared.get(key):
                raise SettingError((*path, "params", key), "is the same for all, even in the open division. Remove it.")
        if workload.quality_of(contender.params) != workload.quality_of(shared):
            raise SettingError((*path, "params"), f"it must be graded by {workload.quality_of(shared)}, like the rest.")
