"""Start a contender's server, or find the one that somebody else started."""

from __future__ import annotations

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import psutil
from msgspec.structs import replace as replace_fields

from evenbench.engine.context import ComparisonContext
from evenbench.engine.failures import TrialError
from evenbench.engine.running_trial import DEFAULT_TIMEOUT_S, RunningTrial
from evenbench.envs.catalog import definitions
from evenbench.errors import InputError
from evenbench.loadgen.headers import check_headers
from evenbench.loadgen.proxy import Proxy, proxy_for
from evenbench.loadgen.target import OWN_KEY, Address, CompletionRequest, Target
from evenbench.loadgen.untimed import ServerError, ask, get
from evenbench.records.loads import Listening
from evenbench.records.plan import Contender, Plan
from evenbench.records.trials import Trial
from evenbench.system.process.tree import ProcessTree
from evenbench.util.files import write_atomically
from evenbench.util.redaction import redactor
from evenbench.util.units import format_seconds
from evenbench.workloads import Server

#: What every built-in engine is told to call its model.
SERVED_AS = "model"
POLL_S = 0.05


@contextmanager
def running_server(
    context: ComparisonContext, contender: Contender, trial: Trial, title: str
) -> Iterator[tuple[Server, ProcessTree | None]]:
    """Yield a server that is ready for requests. One of ours comes with its process tree, and is ended afterwards."""
    port = _free_port()
    address = Address.parse(redactor.restore(contender.url or f"http://127.0.0.1:{port}"))
    model = contender.served_as or (contender.params["model"] if contender.url or contender.command else SERVED_AS)
    model = redactor.restore(model)
    key_name, key = _api_key(contender, key_variables(contender, context.plan))

    def rest(text: str, seconds: float) -> None:
        context.progress.status(f"{title}: {text}")
        time.sleep(seconds)

    server = Server(address, model, key, key_name, rest, headers=_headers(contender))
    if contender.is_endpoint:
        server = replace(server, proxy=_proxy(address))
        if server.proxy:
            trial.notes.append(f"was reached through {server.proxy}, whose delays are in its figures")
        trial.log = f"logs/{trial.id}.log"
        try:
            yield server, None
        except ServerError as error:
            write_atomically(context.run.path / trial.log, redactor.redact(f"{error}\n"))
            raise TrialError(str(error)) from None
        trial.log = None
        return

    target = Target(address, model, api_key=key, more_headers=server.headers)
    if contender.url and get(target, "/", 2)[0]:
        raise TrialError(f"can't be started: another server already answers at {address}. Stop that one")
    given: dict[str, object] = {"port": address.port}
    if not contender.command:
        given["weights"] = context.weights[contender.name]
    with context.launch(contender, trial, given=given) as running:

        def attend(text: str, seconds: float) -> None:
            rest(text, 0)
            running.attend(seconds)

        assert trial.service
        context.progress.status(f"{title}: starting")
        timeout_s = context.plan.timeout_s or DEFAULT_TIMEOUT_S
        trial.service.startup_s = _await_ready(running, target, timeout_s)
        adapter = (
            definitions()[str(contender.use)].families[str(context.comparison.family)]
            if contender.is_built_in
            else None
        )
        if adapter and adapter.loads_late:  # Other engines' start-up includes their loading.
            _load_model(running, target, timeout_s, adapter.on_gpu_if if contender.device != "cpu" else None)
            trial.service.startup_s = time.monotonic() - running.tree.started
        try:
            yield replace(server, attend=attend, energy_j=running.energy_j, launched=running.tree.started), running.tree
        except ServerError as error:
            running.attend(0.5)  # If it has crashed, its log says more than the broken connection.
            raise TrialError(str(error)) from None
        running.attend(0)
        trial.service.listening = _listening(running.tree, address.port)


def _load_model(running: RunningTrial, target: Target, timeout_s: float, on_gpu_if: str | None) -> None:
    reply = ask(replace_fields(target, stall_s=timeout_s), CompletionRequest("Hello", 1))
    if on_gpu_if and not reply.failure and not re.search(on_gpu_if, running.log.read_text(errors="replace")):
        raise TrialError(
            "put some or all of its model on the CPU. Check its build and the GPU's memory, or set `device: cpu`"
        )


def _listening(tree: ProcessTree, port: int) -> Listening:
    by_process = []
    for process in tree.processes():
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp")
            by_process.append({found.laddr.port for found in sockets if found.status == psutil.CONN_LISTEN})
    return Listening(ports=sorted(set().union(*by_process)), processes=sum(port in ports for ports in by_process))


def _await_ready(running: RunningTrial, target: Target, timeout_s: float) -> float:
    """Wait until it is up, and return the seconds since its launch."""
    while not _is_up(target):
        running.attend(POLL_S)
        if time.monotonic() - running.tree.started > timeout_s:
            raise TrialError(
                f"timed out: it was not ready at {target.address} after {format_seconds(timeout_s)}. It must listen "
                "on $EVENBENCH_PORT or at its `url`. If it only needs longer, raise --timeout"
            )
    return time.monotonic() - running.tree.started


def _is_up(target: Target) -> bool:
    """True on any answer but a server error, so with a health check or without. Servers answer 503 while they load."""
    status = get(target, "/health", 5)[0]
    return 0 < status < 500


def key_variables(contender: Contender, plan: Plan) -> list[str]:
    """Name the variables that a server's key may come from. One that we start gets a key only if the study names it."""
    if contender.api_key_env:
        return [contender.api_key_env]
    if not contender.is_endpoint:
        return []
    unnamed = [other for other in plan.contenders if other.is_endpoint and not other.api_key_env]
    # Nothing says whose key ours is, so among several hosts it goes to none.
    has_one_host = len({_address_of(other).host for other in unnamed}) == 1
    return [name for name in _address_of(contender).key_variables if name != OWN_KEY or has_one_host]


def _address_of(endpoint: Contender) -> Address:
    return Address.parse(redactor.restore(endpoint.url or ""))


def _api_key(contender: Contender, names: list[str]) -> tuple[str, str]:
    """Return the first of these variables that is set, and its key."""
    name = next((name for name in names if os.environ.get(name, "").strip()), None)
    if name is None:
        if contender.api_key_env:
            raise InputError(f"{contender.name} takes its key from {contender.api_key_env}, which is not set.")
        return names[0] if names else "the variable that `api_key_env` names", ""
    key = os.environ[name].strip()
    redactor.remember(name, key)
    if not key.isascii() or not key.isprintable():
        raise InputError(f"{name} holds a line break or a character that no API key has. Set it again.")
    return name, key


def _headers(contender: Contender) -> dict[str, str]:
    try:
        headers = check_headers({name: redactor.restore(value) for name, value in contender.headers.items()})
    except ValueError as error:
        raise InputError(f"{contender.name}'s header {error}.") from None
    for name, value in headers.items():
        # A server's error may repeat a token without its scheme.
        if value.lower().startswith(("bearer ", "basic ", "token ")):
            redactor.remember(re.sub(r"\W", "_", f"HEADER_{name}_TOKEN").upper(), value.split()[-1])
    return headers


def _proxy(address: Address) -> Proxy | None:
    try:
        proxy = proxy_for(address.tls, address.host, address.port)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    if proxy and proxy.authorization:
        redactor.remember("PROXY_AUTHORIZATION", proxy.authorization.split()[-1])
    return proxy


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])
