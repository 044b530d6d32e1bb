"""The trial of a server: start it or find it, let the workload load it, and stop it."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from evenbench.analysis.answers import method
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError
from evenbench.engine.running_trial import DEFAULT_TIMEOUT_S, RunningTrial
from evenbench.envs.catalog import Definition, definitions
from evenbench.errors import InputError
from evenbench.loadgen.target import Address, Target
from evenbench.loadgen.untimed import ServerError, get
from evenbench.records.loads import Service
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.util.files import write_atomically
from evenbench.util.redaction import redactor
from evenbench.util.units import format_seconds
from evenbench.workloads import Server, ServiceWorkload, workloads

KEY_NAMES = ("EVENBENCH_API_KEY", "OPENAI_API_KEY")
#: What every built-in engine is told to call its model.
SERVED_AS = "model"
POLL_S = 0.05


def run_service(arena: ComparisonContext, contender: Contender, number: int, seed: int) -> None:
    workload, comparison = workloads()[arena.comparison.use or ""], arena.comparison
    assert isinstance(workload, ServiceWorkload)
    trial = arena.new_trial(contender, "full", number, seed)
    trial.service = Service()
    # Answers don't change from round to round, and one alone has nobody to be held against.
    everyone = [] if arena.ledger.of(contender, "full") else [one for one in comparison.contenders if not one.skip]
    ways = {method(one) for one in everyone} if everyone[1:] or arena.plan.has_peers else set()
    title = f"{comparison.title}: round {number + 1}, {contender.name}"
    with arena.recording([trial], has_own_cores=not contender.is_endpoint), noting_failure(trial):
        started = time.monotonic()
        with _serving(arena, contender, trial, title) as server:
            workload.visit(server, params_for(contender), trial, "outputs" in ways, "quality" in ways)
        trial.wall_s = time.monotonic() - started
        if contender.use and not contender.command and trial.log:
            log = (arena.run.path / trial.log).read_text("utf-8")
            trial.notes += _notes_on(definitions()[contender.use], log)


def _notes_on(engine: Definition, log: str) -> list[str]:
    notes = [note for pattern, note in engine.log_notes.items() if re.search(pattern, log)]
    return notes + ["was started with flags that evenbench's makers have not run on a GPU"] * engine.unverified


def params_for(contender: Contender) -> dict[str, Any]:
    """With continuous batching, transformers takes `min_new_tokens` and ignores it, so trying would not tell."""
    params = redactor.restored(contender).params
    is_batching = contender.use == "transformers" and contender.options.get("continuous_batching")
    return params | {"lengths": "no_eos"} if is_batching and params["lengths"] == "auto" else params


@contextmanager
def _serving(arena: ComparisonContext, contender: Contender, trial: Trial, title: str) -> Iterator[Server]:
    port = _free_port()
    address = Address.parse(redactor.restore(contender.url or f"http://127.0.0.1:{port}"))
    model = contender.served_as or (contender.params["model"] if contender.url or contender.command else SERVED_AS)
    key_name, key = _api_key(contender)

    def rest(text: str, seconds: float) -> None:
        arena.progress.status(f"{title}: {text}")
        time.sleep(seconds)

    server = Server(address, model, key, key_name, rest)
    if contender.is_endpoint:
        trial.log = f"logs/{trial.id}.log"
        try:
            yield server
        except ServerError as error:
            write_atomically(arena.run.path / trial.log, redactor.redact(f"{error}\n"))
            raise TrialError(str(error)) from None
        trial.log = None
        return

    target = Target(address, model, api_key=key)
    if contender.url and get(target, "/", 2)[0]:
        raise TrialError(f"can't be started: another server already answers at {address}. Stop that one")
    given = {"port": address.port} | ({"weights": arena.weights[contender.name]} if not contender.command else {})
    with arena.launch(contender, trial, given=given) as contestant:

        def attend(text: str, seconds: float) -> None:
            rest(text, 0)
            contestant.attend(seconds)

        assert trial.service
        arena.progress.status(f"{title}: starting")
        trial.service.startup_s = _await_ready(contestant, target, arena.plan.timeout_s or DEFAULT_TIMEOUT_S)
        try:
            yield replace(server, attend=attend, energy_j=contestant.energy_j, launched=contestant.tree.started)
        except ServerError as error:
            contestant.attend(0.5)  # If it has crashed, its log says more than the broken connection.
            raise TrialError(str(error)) from None
        contestant.attend(0)


def _await_ready(contestant: RunningTrial, target: Target, timeout_s: float) -> float:
    """Servers answer 503 while they load. Any other status shows one that is up, with a health check or without."""
    while (status := get(target, "/health", 5)[0]) == 0 or status >= 500:
        contestant.attend(POLL_S)
        if time.monotonic() - contestant.tree.started > timeout_s:
            raise TrialError(
                f"timed out: it was not ready at {target.address} after {format_seconds(timeout_s)}. It must listen "
                "on $EVENBENCH_PORT or at its `url`. If it only needs longer, raise --timeout"
            )
    return time.monotonic() - contestant.tree.started


def _api_key(contender: Contender) -> tuple[str, str]:
    """A server that we start gets a key only if the study names one."""
    names = [contender.api_key_env] if contender.api_key_env else KEY_NAMES if contender.is_endpoint else []
    name = next((name for name in names if os.environ.get(name, "").strip()), None)
    if name is None:
        if contender.api_key_env:
            raise InputError(f"{contender.name} takes its key from {contender.api_key_env}, which is not set.")
        return KEY_NAMES[0] if contender.is_endpoint else "the variable that `api_key_env` names", ""
    key = os.environ[name].strip()
    redactor.remember(name, key)
    if not key.isascii() or not key.isprintable():
        raise InputError(f"{name} holds a line break or a character that no API key has. Set it again.")
    return name, key


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
