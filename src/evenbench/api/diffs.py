"""Run two versions of a project in one study, and gate the second."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evenbench.api.runs import Consent, Run, run_plan
from evenbench.errors import InputError
from evenbench.study.document import Document
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, Source, document_for, put
from evenbench.util.progress import Progress

USUAL_BUDGET = "10m"


@dataclass(frozen=True)
class DiffRequest:
    """What to run at each version. The fields are the flags of `evenbench diff`."""

    #: A shell line, or a program with its arguments.
    command: str | Sequence[str] | None = None
    study: Source | None = None
    python: str | os.PathLike[str] | None = None
    packages: Sequence[str] = ()
    package: str | None = None
    threshold: str | float | None = None
    memory_threshold: str | float | None = None
    accept_changes: bool = False
    contenders: Sequence[str] = ()
    settings: Sequence[str] = ()
    sites: Sequence[str] = ()
    budget: str | float | None = None
    rounds: int | None = None
    timeout: str | float | None = None
    turns: str | None = None

    def document(self, base: str, head: str | None, usual_budget: str = USUAL_BUDGET) -> Document:
        if bool(self.command) == bool(self.study):
            example = "evenbench diff main -- python train.py"
            raise InputError(f"give either a command after -- or a study file, as in: {example}")
        line = self.command if isinstance(self.command, str) else shlex.join(self.command or ())
        commands = [line] if line else []
        flags = {"budget": self.budget, "rounds": self.rounds, "timeout": self.timeout, "turns": self.turns}
        request = Request(self.study or (), self.contenders, commands, self.settings, self.sites, flags)
        document = document_for(request)
        if commands:
            document.name = "diff"
        if document.data.get("budget") is None and document.data.get("rounds") is None:
            put(document, ("budget",), usual_budget, "--budget")
        keys = {
            "package": self.package,
            "threshold": self.threshold,
            "memory_threshold": self.memory_threshold,
            "accept_changes": self.accept_changes or None,
        }
        for key, value in keys.items():
            if value is not None:
                put(document, ("diff", key), value, f"--{key.replace('_', '-')}")
        put(document, ("diff", "base"), base, "the first version")
        put(document, ("diff", "head"), head, "the second version")
        self._add_environment(document)
        return document

    def _add_environment(self, document: Document) -> None:
        for index, contender in enumerate(document.data["contenders"]):
            if self.python:
                python = os.fspath(self.python)
                # One that is typed in a shell starts from here, not from the study.
                python = os.path.abspath(python) if os.path.exists(python) else python
                put(document, ("contenders", index, "python"), python, "--python")
            if self.packages:
                listed = contender.get("packages") or []
                packages = [*(listed if isinstance(listed, list) else [listed]), *self.packages]
                put(document, ("contenders", index, "packages"), packages, "--with")


def diff(
    base: str,
    head: str | None = None,
    command: str | Sequence[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    yes: Consent = False,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Run a command, or a `study`, at two versions. Without `head` the second is the working tree.

    The options are the flags of `evenbench diff`, with underscores. The run's `diff` has the outcome.
    """
    plan = make_plan(DiffRequest(command, **options).document(base, head))
    return run_plan(plan, out, progress or Progress(), yes)
