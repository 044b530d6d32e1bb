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
from typing import IO

from evenbench.remote.agent.layout import AGENT_CONFIG, IDENTITY, home_of, lock_as_alive, read_state
from evenbench.remote.agent.server import serve
from evenbench.remote.agent.slurm_queue import SlurmQueue
from evenbench.remote.agent.supervisor import Supervisor
from evenbench.remote.agent.transfer import compress, extract, unpack_bundle
from evenbench.store.listing import records_in

#: Start the lines of a pod's log that hold its last state and its records.
LAST_STATE = "evenbench-state "
LAST_RECORDS = "evenbench-records "
#: The kubelet rotates a log at 10 MiB.
MAX_LOGGED_BYTES = 6 * 2**20
#: Start the names of the files into which a bundle is split, and the records of a job's earlier launches.
BUNDLE_PIECES = "piece-"
RECORD_PIECES = "records-"
#: The exit status of a node that failed among the trials. The first node sees that, and must have time to save them.
FAILED_MIDWAY = 75


def main() -> None:
    verb = sys.argv[1]
    if verb == "serve":
        serve()
        return
    folder = Path(sys.argv[0]).absolute().parent
    if verb == "boot":
        sys.exit(_boot(folder, stays="stay" in sys.argv[2:]))
    if verb == "submit":
        SlurmQueue(folder).submit_all()
        return
    supervisor = Supervisor(folder)
    if verb == "here":
        command = supervisor.engine_command("here")
        os.execve(command[0], command + sys.argv[2:], supervisor.env)
    sys.exit(not supervisor.supervise(verb))


def _boot(bundle: Path, stays: bool) -> int:
    """Unpack the bundle and run its job, on a pod or a rented node. Return the exit status.

    A node that would lose its disk once it is idle `stays` busy, so that it can be collected from until the dollar cap.
    """
    agent_config = json.loads((bundle / AGENT_CONFIG).read_bytes())
    is_one_of_many = IDENTITY in os.environ
    agent_config.update(json.loads(os.environ.pop(IDENTITY, "{}")))
    home = home_of(agent_config["home"])
    job = home / "jobs" / agent_config["job"]
    try:
        with _joined(bundle, BUNDLE_PIECES) as archive:
            unpack_bundle(archive, home, job)
        if is_one_of_many:
            (job / AGENT_CONFIG).write_text(json.dumps(agent_config))
        if any(bundle.glob(f"{RECORD_PIECES}*")):
            with _joined(bundle, RECORD_PIECES) as archive:
                extract(archive, job / "run")
    except OSError as error:
        sys.exit(f"error: {error}. Give the site a `home` that can be written, and has room.")
    supervisor = Supervisor(job)
    if supervisor.node:
        if supervisor.supervise("run"):
            return 0
        return FAILED_MIDWAY if supervisor.has_joined else 1
    with lock_as_alive(job) as lock:
        print(os.getpid(), file=lock, flush=True)
        has_finished = supervisor.supervise("run")
    if agent_config["kind"] == "kubernetes":
        _print_records(job, agent_config["wait_s"])
    elif stays:
        time.sleep(max(0.0, agent_config["deadline"] - time.time()))
    return 0 if has_finished else 1


def _joined(folder: Path, prefix: str) -> IO[bytes]:
    joined = tempfile.TemporaryFile()  # noqa: SIM115
    for piece in sorted(folder.glob(f"{prefix}*")):
        joined.write(piece.read_bytes())
    joined.seek(0)
    return joined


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
