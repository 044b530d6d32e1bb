"""A node other than the first: it starts the commands that it is told to, and passes their messages on."""

from __future__ import annotations

import base64
import select
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenbench.engine.background import CommandEnding
from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError, check_for_flood, exit_error
from evenbench.engine.multinode.coordinator import GATHERING_S, node_variables, port_of, receive, send, splice
from evenbench.engine.running_trial import TICK_S
from evenbench.engine.sampler import Sampler
from evenbench.errors import EvenbenchError
from evenbench.records.trials import Trial
from evenbench.util.files import read_tail, write_atomically


def follow(contexts: list[ComparisonContext], node: int, leader: str, token: str) -> None:
    """Run what the first node asks for, until that has ended."""
    with _connect(leader, port_of(token)) as control:
        send(control, token=token, node=node, leader=control.getpeername()[0])
        while request := receive(control):
            if "trial" not in request:
                continue  # A late request to stop what had ended already.
            trial = Trial.model_validate(request["trial"])
            context = next(context for context in contexts if context.comparison.id == trial.comparison)
            with noting_failure(trial):
                _run(context, trial, request, control, node, token)
            log = context.run.path / str(trial.log)
            kept = context.node_log(trial, node)
            whole = base64.b64encode(kept.read_bytes()).decode() if kept.exists() else None
            tail = read_tail(log) if log.exists() else ""
            outcome = trial.model_dump(mode="json", include={"failure", "out_of_memory", "usage"})
            with suppress(OSError):
                send(control, **outcome, whole=whole, log=tail)


def _run(
    context: ComparisonContext, trial: Trial, request: dict[str, Any], control: socket.socket, node: int, token: str
) -> None:
    contender = context.contender_of(trial).model_copy(update=request["changes"])
    if failed := context.index.failure(contender):
        raise TrialError(failed.failure)
    if request["start"]:
        write_atomically(context.start_file(trial.seed), base64.b64decode(request["start"]))
    else:
        context.start_file(trial.seed).unlink(missing_ok=True)
    env = node_variables(contender.nodes, node, request["leader"], request["port"])
    meters = context.meters(contender, trial)
    with (
        context.scratch_for(trial, node) as scratch,
        _listener(scratch / "socket") as listener,
        context.spawn(contender, trial, scratch, request["switches"], request["env"] | env) as tree,
    ):
        command = CommandEnding(tree, scratch / "log")
        sampler = Sampler(meters, tree) if meters else None
        while not (ending := command.poll()):
            if sampler and time.monotonic() >= sampler.next_sample:
                sampler.sample()
            ready = select.select([tree.fileno(), control.fileno(), listener.fileno()], [], [], TICK_S)[0]
            if control.fileno() in ready:
                break
            if listener.fileno() in ready:
                to_first_node = socket.create_connection(control.getpeername()[:2])
                send(to_first_node, token=token, trial=trial.id)
                threading.Thread(target=splice, args=[listener.accept()[0], to_first_node], daemon=True).start()
            check_for_flood(scratch / "log")
        if ending and ending.status:
            raise exit_error(ending.status, scratch / "log")
    if sampler:
        trial.usage = sampler.usage()


def _listener(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(1024)
    return listener


def _connect(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + GATHERING_S
    while True:
        try:
            connection = socket.create_connection((host, port), 10)
        except OSError as error:
            if time.monotonic() > deadline:
                raise EvenbenchError(f"the first node can't be reached at {host}:{port} ({error}).") from None
            time.sleep(0.5)
        else:
            connection.settimeout(None)
            return connection
