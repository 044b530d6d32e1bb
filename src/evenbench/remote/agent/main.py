"""The agent's command line. The program lies in the job's folder, or beside a bundle that has yet to be unpacked."""

from __future__ import annotations

import base64
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from evenbench.remote.agent.layout import AGENT_CONFIG, home_of, lock_as_alive, read_state
from evenbench.remote.agent.server import serve
from evenbench.remote.agent.supervisor import Supervisor
from evenbench.remote.agent.transfer import compress, unpack_bundle
from evenbench.store.listing import records_in

#: Start the lines of a pod's log that hold its last state and its records.
LAST_STATE = "evenbench-state "
LAST_RECORDS = "evenbench-records "
#: The kubelet rotates a log at 10 MiB.
MAX_LOGGED_BYTES = 6 * 2**20


def main() -> None:
    verb = sys.argv[1]
    if verb == "serve":
        serve()
        return
    folder = Path(sys.argv[0]).absolute().parent
    if verb == "boot":
        sys.exit(not _boot(folder, stays="stay" in sys.argv[2:]))
    supervisor = Supervisor(folder)
    if verb == "here":
        command = supervisor.engine_command("here")
        os.execve(command[0], command + sys.argv[2:], supervisor.env)
    sys.exit(not supervisor.supervise(verb))


def _boot(bundle: Path, stays: bool) -> bool:
    """Unpack the bundle and run its job, on a pod or a rented node. Return whether it finished.

    A node that would lose its disk once it is idle `stays` busy, so that it can be collected from until the dollar cap.
    """
    agent_config = json.loads((bundle / AGENT_CONFIG).read_bytes())
    home = home_of(agent_config["home"])
    job = home / "jobs" / agent_config["job"]
    try:
        with tempfile.TemporaryFile() as joined:
            for piece in sorted(bundle.glob("piece-*")):
                joined.write(piece.read_bytes())
            joined.seek(0)
            unpack_bundle(joined, home, job)
    except OSError as error:
        sys.exit(f"error: {error}. Give the site a `home` that can be written, and has room.")
    supervisor = Supervisor(job)
    if supervisor.node:
        return supervisor.supervise("run")
    with lock_as_alive(job) as lock:
        print(os.getpid(), file=lock, flush=True)
        has_finished = supervisor.supervise("run")
    if agent_config["kind"] == "kubernetes":
        _print_records(job, agent_config["wait_s"])
    elif stays:
        time.sleep(max(0.0, agent_config["deadline"] - time.time()))
    return has_finished


def _print_records(job: Path, wait_s: float) -> None:
    """Print the job's records and last state into the pod's log.

    A pod's files end with it, and it must not hold its GPUs for a laptop that is closed. Its log stays.
    Records that are too large for the log first get `wait_s` to be collected.
    """
    names = records_in(job / "run")
    state = read_state(job)
    archive = compress(job / "run", names)
    if len(archive) > MAX_LOGGED_BYTES:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        time.sleep(wait_s)
        archive = compress(job / "run", [name for name in names if not name.startswith(("samples/", "logs/"))])
    if len(archive) > MAX_LOGGED_BYTES:
        archive = b""
        state = {"state": "failed", "words": "its records were too large for its log, and nobody came"}
    text = base64.b64encode(archive).decode()
    for start in range(0, len(text), 4000):
        print(LAST_RECORDS + text[start : start + 4000])
    print(LAST_STATE + json.dumps(state), flush=True)
