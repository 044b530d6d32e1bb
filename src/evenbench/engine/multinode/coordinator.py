"""Runs on a job's first node: has the other nodes start each trial's command, and relays their ranks' messages."""

from __future__ import annotations

import base64
import hmac
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evenbench.engine.failures import OutOfMemoryError, TrialError
from evenbench.errors import EvenbenchError
from evenbench.records.trials import Usage
from evenbench.system.process.descriptors import lift_file_limit, ready
from evenbench.util.files import short_hash, write_atomically
from evenbench.util.progress import Progress

#: The variable with the secret by which a job's nodes know each other.
TOKEN = "EVENBENCH_CREW_TOKEN"
#: Other nodes may have their environments to build first.
GATHERING_S = 3600.0
GREETING_S = 10.0
STOPPING_S = 60.0


def port_of(token: str) -> int:
    """Derive the coordinator's port from the job's token, below the ports that Linux hands out by itself."""
    return 20_000 + int(short_hash(token), 16) % 10_000


def node_variables(nodes: int, node: int, leader: str, port: int) -> dict[str, str]:
    """Return the environment variables that tell a command its place among the nodes.

    torchrun reads its flags from those with PET_. The others serve a script that is one rank on each node.
    """
    values = {"NNODES": nodes, "NODE_RANK": node, "MASTER_ADDR": leader, "MASTER_PORT": port}
    values |= {f"PET_{name}": value for name, value in values.items()} | {"RANK": node, "WORLD_SIZE": nodes}
    return {name: str(value) for name, value in values.items()}


def send(connection: socket.socket, **fields: Any) -> None:
    connection.sendall(json.dumps(fields).encode() + b"\n")


def receive(connection: socket.socket, limit: int = 2**34) -> dict[str, Any]:
    """Read one JSON line and no further. The result is empty if the connection has ended."""
    line = bytearray()
    with suppress(OSError, ValueError, TypeError):
        while not line.endswith(b"\n") and len(line) < limit:
            ahead = connection.recv(1 << 16, socket.MSG_PEEK)
            if not ahead:
                break
            line += connection.recv(ahead.find(b"\n") + 1 or len(ahead))
        return dict(json.loads(line))
    return {}


def splice(near: socket.socket, far: socket.socket) -> None:
    """Copy bytes both ways between two sockets until either ends, and close both."""
    with near, far, suppress(OSError):
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            for source in ready([near, far]):
                if not (data := source.recv(1 << 16)):
                    return
                destination = far if source is near else near
                destination.sendall(data)


class RemoteProcesses:
    """The other nodes' parts of one trial."""

    def __init__(self, connections: dict[int, socket.socket], log: Path, node_log: Callable[[int], Path]) -> None:
        self.running = connections
        self._log = log
        self._node_log = node_log
        self.ended = 0.0
        #: Of each node that has ended.
        self.usages: list[Usage] = []

    def check(self, wait_s: float = 0) -> None:
        """Collect the logs and usage of the nodes that have ended, and raise TrialError if one has failed."""
        speaking = ready(self.running.values(), wait_s) if self.running else []
        for node in [node for node, connection in self.running.items() if connection in speaking]:
            if not (news := receive(self.running.pop(node))):
                raise EvenbenchError(f"node {node} is gone.")
            self.ended = time.monotonic()
            self.usages.append(Usage.model_validate(news["usage"]))
            if news["whole"]:
                write_atomically(self._node_log(node), base64.b64decode(news["whole"]))
            if news["failure"] or not news["whole"]:
                with suppress(FileNotFoundError), self._log.open("a", encoding="utf-8") as log:
                    if news["log"]:
                        log.write(f"\n[node {node}]\n{news['log']}")
            if news["failure"]:
                error = OutOfMemoryError if news["out_of_memory"] else TrialError
                raise error(f"{news['failure']} (on node {node})")


class NodeCoordinator:
    """Accepts the other nodes' connections, and starts and stops their parts of each trial."""

    def __init__(self, nodes: int, token: str) -> None:
        self.nodes = nodes
        self._token = token
        #: This node's address, as the others see it.
        self._address = ""
        self._workers: dict[int, socket.socket] = {}
        #: The running trial's id, and the socket to which its ranks' messages go.
        self._channel: tuple[str, Path] | None = None
        lift_file_limit()
        dual_stack = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if dual_stack else socket.AF_INET
        self._listener = socket.create_server(
            ("", port_of(token)), family=family, backlog=4096, dualstack_ipv6=dual_stack
        )
        threading.Thread(target=self._accept, daemon=True).start()

    def gather(self, progress: Progress) -> None:
        """Wait until every other node has connected."""
        deadline = time.monotonic() + GATHERING_S
        while missing := sorted(set(range(1, self.nodes)) - set(self._workers)):
            if time.monotonic() > deadline:
                raise EvenbenchError(f"nodes {missing} never reached the first one on port {port_of(self._token)}.")
            progress.status(f"waiting for {len(missing)} of {self.nodes} nodes")
            time.sleep(0.05)

    def variables(self, nodes: int) -> dict[str, str]:
        """Return the first node's environment variables for a trial, with a free port for its ranks."""
        with socket.create_server(("", 0)) as unused:
            return node_variables(nodes, 0, self._address, unused.getsockname()[1])

    @contextmanager
    def launch(
        self, order: dict[str, Any], env: dict[str, str], start: Path, scratch: Path, node_log: Callable[[int], Path]
    ) -> Iterator[RemoteProcesses]:
        """Start a trial on the other nodes, and stop it there on leaving.

        `env` is the first node's, `start` holds shared initial weights, and `scratch` the trial's socket and log.
        """
        self._channel = order["trial"]["id"], scratch / "socket"
        chosen = {node: self._workers[node] for node in range(1, int(env["NNODES"]))}
        weights = base64.b64encode(start.read_bytes()).decode() if start.exists() else None
        for connection in chosen.values():
            with suppress(OSError):
                send(connection, **order, leader=self._address, port=int(env["MASTER_PORT"]), start=weights)
        processes = RemoteProcesses(chosen, scratch / "log", node_log)
        try:
            yield processes
        finally:
            for connection in processes.running.values():
                with suppress(OSError):
                    send(connection, stop=True)
            deadline = time.monotonic() + STOPPING_S
            while processes.running and time.monotonic() < deadline:
                with suppress(TrialError):
                    processes.check(1)
            if processes.running:
                raise EvenbenchError(f"nodes {sorted(processes.running)} no longer answer.")

    def close(self) -> None:
        for connection in (self._listener, *self._workers.values()):
            connection.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._greet, args=[self._listener.accept()[0]], daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        """Register a new connection as a node's, or relay it as a rank's. Any other is closed."""
        connection.settimeout(GREETING_S)
        hello = receive(connection, limit=4096)
        # Read once, since the main thread replaces it for each trial.
        channel = self._channel
        connection.settimeout(None)
        if not hmac.compare_digest(str(hello.get("token")).encode(errors="replace"), self._token.encode()):
            connection.close()
        elif "node" in hello:
            self._address = hello["leader"]
            self._workers[hello["node"]] = connection
        elif channel and hello.get("trial") == channel[0]:
            with connection, socket.socket(socket.AF_UNIX) as near, suppress(OSError):
                near.connect(str(channel[1]))
                splice(near, connection)
        else:
            connection.close()
