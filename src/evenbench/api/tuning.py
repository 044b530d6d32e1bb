"""Search for the fastest way to run a model, a training script or a server, at the same results."""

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
from evenbench.study.request import SERVER_WORKLOAD, Request, document_for, put
from evenbench.study.tuning import MODEL_WORKLOAD
from evenbench.util.progress import Progress

#: The name of a script as it is.
SCRIPT = "baseline"
USUAL_ENGINE = "llama.cpp"
#: Unless one of these settings bounds a server's loads, they are shorter than a study's, so that more variants fit.
LOAD_BOUNDS = ("duration", "requests", "trace")
SHORT_LOAD = "duration=10s"
EXAMPLES = "evenbench tune mine.py:build, or evenbench tune -- python train.py"


@dataclass(frozen=True)
class TuneRequest:
    """What to tune. The fields are the flags of `evenbench tune`."""

    model: str | os.PathLike[str] | None = None
    #: A shell line, or a program with its arguments.
    command: str | Sequence[str] | None = None
    objective: str | None = None
    max_p99: str | float | None = None
    max_memory: str | int | None = None
    steps: int | None = None
    use: str | None = None
    python: str | os.PathLike[str] | None = None
    packages: Sequence[str] = ()
    contenders: Sequence[str] = ()
    settings: Sequence[str] = ()
    sites: Sequence[str] = ()
    budget: str | float | None = None
    timeout: str | float | None = None
    turns: str | None = None
    price: str | float | None = None

    def document(self) -> Document:
        if bool(self.model) == bool(self.command):
            raise InputError(f"give either a model or a command after --, as in: {EXAMPLES}")
        is_server = self.model == SERVER_WORKLOAD
        if is_server:
            document = self._of_server()
        else:
            document = self._of_model(os.fspath(self.model)) if self.model else self._of_script()
        document.name = "tune"
        put(document, ("tune",), {}, "tune")
        keys = {
            "objective": (self.objective, "--for"),
            "max_p99": (self.max_p99, "--max-p99"),
            "max_memory": (self.max_memory, "--max-memory"),
            "runtimes": (list(self.contenders) if self.contenders and not is_server else None, "-c"),
            "steps": (self.steps, "--steps"),
        }
        for key, (value, flag) in keys.items():
            if value is not None:
                put(document, ("tune", key), value, flag)
        if self.python:
            put(document, ("contenders", 0, "python"), os.fspath(self.python), "--python")
        if self.packages:
            put(document, ("contenders", 0, "packages"), list(self.packages), "--with")
        return document

    @property
    def _flags(self) -> dict[str, Any]:
        return {"budget": self.budget, "timeout": self.timeout, "turns": self.turns, "price": self.price}

    def _of_model(self, model: str) -> Document:
        if self.use:
            raise InputError("--use names a script's environment. To limit a model's runtimes, give -c NAME.")
        baseline = "onnxruntime" if model.lower().endswith(".onnx") else "torch"
        settings = [f"model={model}", *self.settings]
        return document_for(Request([MODEL_WORKLOAD], [baseline], (), settings, self.sites, self._flags))

    def _of_server(self) -> Document:
        if self.use or len(self.contenders) > 1:
            raise InputError("a tune searches one engine's settings. Name it once, as in: -c llama.cpp")
        engines = self.contenders or [USUAL_ENGINE]
        is_bounded = any(setting.partition("=")[0].strip() in LOAD_BOUNDS for setting in self.settings)
        settings = self.settings if is_bounded else [SHORT_LOAD, *self.settings]
        return document_for(Request([SERVER_WORKLOAD], engines, (), settings, self.sites, self._flags))

    def _of_script(self) -> Document:
        if self.use and self.python:
            raise InputError("--use and --python both choose the environment. Give one of them.")
        line = self.command if isinstance(self.command, str) else shlex.join(self.command or ())
        document = document_for(Request((), (), [line], self.settings, self.sites, self._flags))
        put(document, ("contenders", 0, "name"), SCRIPT, "the command")
        if self.use:
            put(document, ("contenders", 0, "use"), self.use, "--use")
        return document


def tune(
    model: str | os.PathLike[str] | None = None,
    command: str | Sequence[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    yes: Consent = False,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Tune a model, the `command` of a PyTorch training script, or "llm-serve". `recommended` names the winner.

    The options are the flags of `evenbench tune`, with underscores, and `objective` for `--for`.
    """
    plan = make_plan(TuneRequest(model, command, **options).document())
    if plan.tune and plan.tune.objective == "cost" and not plan.prices:
        raise InputError("tuning for cost needs the machine's price. Give --price USD_PER_HOUR.")
    return run_plan(plan, out, progress or Progress(), yes)
