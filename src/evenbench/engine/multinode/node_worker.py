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

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.failures import TrialError, check_for_flood, explain_exit
from evenbench.engine.multinode.coordinator import GATHERING_S, node_variables, port_of, receive, send, splice
from evenbench.errors import EvenbenchError
from evenbench.records.trials import Trial
from evenbench.util.files import read_tail, write_atomically


def follow(arenas: list[ComparisonContext], node: int, leader: str, token: str) -> None:
    """Return when the first node has ended."""
    with _connect(leader, port_of(token)) as control:
        send(control, token=token, node=node, leader=control.getpeername()[0])
        while order := receive(control):
            if "trial" not in order:
                continue  # A late order to stop what had ended already.
            trial = Trial.model_validate(order["trial"])
            arena = next(arena for arena in arenas if arena.comparison.id == trial.comparison)
            with noting_failure(trial):
                _run(arena, trial, order, control, node, token)
            log, kept = arena.run.path / str(trial.log), arena.node_log(trial, node)
            whole = base64.b64encode(kept.read_bytes()).decode() if kept.exists() else None
            with suppress(OSError):
                send(control, failure=trial.failure, whole=whole, log=read_tail(log) if log.exists() else "")


def _run(
    arena: ComparisonContext, trial: Trial, order: dict[str, Any], control: socket.socket, node: int, token: str
) -> None:
    contender = next(one for one in arena.comparison.contenders if one.name == trial.contender)
    contender = contender.model_copy(update=order["changes"])
    if failed := arena.ledger.failure(contender):
        raise TrialError(failed.failure)
    if order["start"]:
        write_atomically(arena.start_file(trial.seed), base64.b64decode(order["start"]))
    else:
        arena.start_file(trial.seed).unlink(missing_ok=True)
    env = node_variables(contender.nodes, node, order["leader"], order["port"])
    with (
        arena.scratch_for(trial, node) as scratch,
        _listener(scratch / "socket") as listener,
        arena.spawn(contender, trial, scratch, order["checking"], order["env"] | env) as tree,
    ):
        while not (ending := tree.poll()):
            ready = select.select([tree.fileno(), control.fileno(), listener.fileno()], [], [], 1)[0]
            if control.fileno() in ready:
                return
            if listener.fileno() in ready:
                send(far := socket.create_connection(control.getpeername()[:2]), token=token, trial=trial.id)
                threading.Thread(target=splice, args=[listener.accept()[0], far], daemon=True).start()
            check_for_flood(scratch / "log")
        if ending.status:
            raise TrialError(explain_exit(ending.status, scratch / "log"))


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
