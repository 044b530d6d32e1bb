"""The first node's hold on the others: it has them start a trial's command too, and hears their ranks."""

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

from evenbench.engine.failures import TrialError
from evenbench.errors import EvenbenchError
from evenbench.system.process.descriptors import lift_file_limit, ready
from evenbench.util.files import short_hash, write_atomically
from evenbench.util.progress import Progress

#: The variable with the secret by which a job's nodes know each other.
TOKEN = "EVENBENCH_CREW_TOKEN"
#: Other nodes may have their environments to build first.
GATHERING_S = 3600.0
GREETING_S, STOPPING_S = 10.0, 60.0


def port_of(token: str) -> int:
    """Below the ports that Linux hands out by itself."""
    return 20_000 + int(short_hash(token), 16) % 10_000


def node_variables(nodes: int, node: int, leader: str, port: int) -> dict[str, str]:
    """torchrun reads its flags from those with PET_. The others serve a script that is one rank on each node."""
    values = {"NNODES": nodes, "NODE_RANK": node, "MASTER_ADDR": leader, "MASTER_PORT": port}
    values |= {f"PET_{name}": value for name, value in values.items()} | {"RANK": node, "WORLD_SIZE": nodes}
    return {name: str(value) for name, value in values.items()}


def send(connection: socket.socket, **fields: Any) -> None:
    connection.sendall(json.dumps(fields).encode() + b"\n")


def receive(connection: socket.socket, limit: int = 2**34) -> dict[str, Any]:
    """Read one line and no further. It is empty if the connection has ended."""
    line = bytearray()
    with suppress(OSError, ValueError, TypeError):
        while not line.endswith(b"\n") and len(line) < limit and (ahead := connection.recv(1 << 16, socket.MSG_PEEK)):
            line += connection.recv(ahead.find(b"\n") + 1 or len(ahead))
        return dict(json.loads(line))
    return {}


def splice(near: socket.socket, far: socket.socket) -> None:
    with near, far, suppress(OSError):
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            for source in ready([near, far]):
                if not (data := source.recv(1 << 16)):
                    return
                (far if source is near else near).sendall(data)


class RemoteProcesses:
    """The other nodes' parts of one trial."""

    def __init__(self, connections: dict[int, socket.socket], log: Path, node_log: Callable[[int], Path]) -> None:
        self.running, self._log, self._node_log = connections, log, node_log
        self.ended = 0.0

    def check(self, wait_s: float = 0) -> None:
        """Raises TrialError if one has failed."""
        speaking = ready(self.running.values(), wait_s) if self.running else []
        for node in [node for node, connection in self.running.items() if connection in speaking]:
            if not (news := receive(self.running.pop(node))):
                raise EvenbenchError(f"node {node} is gone.")
            self.ended = time.monotonic()
            if news["whole"]:
                write_atomically(self._node_log(node), base64.b64decode(news["whole"]))
            if news["failure"] or not news["whole"]:
                with suppress(FileNotFoundError), self._log.open("a", encoding="utf-8") as log:
                    log.write(news["log"] and f"\n[node {node}]\n{news['log']}")
            if news["failure"]:
                raise TrialError(f"{news['failure']} (on node {node})")


class NodeCoordinator:
    def __init__(self, nodes: int, token: str) -> None:
        self.nodes, self._token, self._address = nodes, token, ""
        self._followers: dict[int, socket.socket] = {}
        #: Where the running trial's ranks are heard.
        self._channel: tuple[str, Path] | None = None
        lift_file_limit()
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self._listener = socket.create_server(("", port_of(token)), family=family, backlog=4096, dualstack_ipv6=both)
        threading.Thread(target=self._accept, daemon=True).start()

    def gather(self, progress: Progress) -> None:
        deadline = time.monotonic() + GATHERING_S
        while missing := sorted(set(range(1, self.nodes)) - set(self._followers)):
            if time.monotonic() > deadline:
                raise EvenbenchError(f"nodes {missing} never reached the first one on port {port_of(self._token)}.")
            progress.status(f"waiting for {len(missing)} of {self.nodes} nodes")
            time.sleep(0.05)

    def variables(self, nodes: int) -> dict[str, str]:
        with socket.create_server(("", 0)) as unused:
            return node_variables(nodes, 0, self._address, unused.getsockname()[1])

    @contextmanager
    def launch(
        self, order: dict[str, Any], env: dict[str, str], start: Path, scratch: Path, node_log: Callable[[int], Path]
    ) -> Iterator[RemoteProcesses]:
        """`env` is the first node's, `start` holds shared initial weights, and `scratch` the trial's socket and log."""
        self._channel = order["trial"]["id"], scratch / "socket"
        chosen = {node: self._followers[node] for node in range(1, int(env["NNODES"]))}
        weights = base64.b64encode(start.read_bytes()).decode() if start.exists() else None
        for connection in chosen.values():
            with suppress(OSError):
                send(connection, **order, leader=self._address, port=int(env["MASTER_PORT"]), start=weights)
        partners = RemoteProcesses(chosen, scratch / "log", node_log)
        try:
            yield partners
        finally:
            for connection in partners.running.values():
                with suppress(OSError):
                    send(connection, stop=True)
            deadline = time.monotonic() + STOPPING_S
            while partners.running and time.monotonic() < deadline:
                with suppress(TrialError):
                    partners.check(1)
            if partners.running:
                raise EvenbenchError(f"nodes {sorted(partners.running)} no longer answer.")

    def close(self) -> None:
        for connection in (self._listener, *self._followers.values()):
            connection.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._greet, args=[self._listener.accept()[0]], daemon=True).start()

    def _greet(self, connection: socket.socket) -> None:
        connection.settimeout(GREETING_S)
        hello, channel = receive(connection, limit=4096), self._channel
        connection.settimeout(None)
        if not hmac.compare_digest(str(hello.get("token")).encode(errors="replace"), self._token.encode()):
            connection.close()
        elif "node" in hello:
            self._address, self._followers[hello["node"]] = hello["leader"], connection
        elif channel and hello.get("trial") == channel[0]:
            with connection, socket.socket(socket.AF_UNIX) as near, suppress(OSError):
                near.connect(str(channel[1]))
                splice(near, connection)
        else:
            connection.close()
