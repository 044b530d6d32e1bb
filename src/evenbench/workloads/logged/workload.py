"""A training command that is read by its log. Its settings are the facts that a log may lack."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, SettingError
from evenbench.logparse.figures import LogFacts, given_facts, step_range_of, training_record
from evenbench.logparse.reading import read_job
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.util.files import typed_path
from evenbench.util.progress import Progress
from evenbench.workloads import GradingError, Job, LoggedWorkload, Settings


class LoggedSettings(LogFacts, Settings):
    pass


class LoggedTraining(LoggedWorkload):
    def resolve(self, settings: LoggedSettings, folder: Path) -> dict[str, Any]:
        path = folder / typed_path(settings.model or "")
        if settings.model and path.exists():
            settings = settings.model_copy(update={"model": os.path.abspath(path)})
        # Both raise SettingError for what they can't read.
        given_facts(settings)
        step_range_of(settings.steps)
        return settings.model_dump(exclude_none=True)

    def admit(self, contender: Contender) -> None:
        if not contender.command:
            raise SettingError(("name",), "a `command` is needed, whose log is then read.")

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        return {}

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        return Job({}, {})

    def read(self, logs: Sequence[Path], params: dict[str, Any], trial: Trial) -> None:
        stated = LogFacts.model_validate({key: params[key] for key in params.keys() & LogFacts.model_fields})
        try:
            content = read_job(logs, Progress())
            facts, trial.imported = training_record(
                content, "its log", given_facts(stated), step_range_of(stated.steps)
            )
        except InputError as error:
            raise GradingError(str(error).replace(str(logs[0]), "its log").rstrip(".")) from None
        trial.facts |= facts
