"""Marks for the fields of a workload's settings. An unmarked setting defines the work, and is the same for all."""

from __future__ import annotations

from enum import Enum

from pydantic import BaseModel


class SettingMark(Enum):
    NOT_WORK = "not work"
    OWN_CHOICE = "own choice"


#: For a setting that changes how the work is done or measured, and not what is computed, as in
#: `workers: Annotated[int, NOT_WORK] = 2`. Contenders and runs that differ in it are still ranked together.
NOT_WORK = SettingMark.NOT_WORK
#: For a setting that each contender chooses for itself in the open division.
OWN_CHOICE = SettingMark.OWN_CHOICE


def marked(settings: type[BaseModel], mark: SettingMark) -> list[str]:
    return [name for name, field in settings.model_fields.items() if mark in field.metadata]
