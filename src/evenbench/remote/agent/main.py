"""The agent's command line. It lies in the job's folder, or beside a shipment that has yet to be unpacked."""

from __future__ import annotations

import base64
import io
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from evenbench.remote.agent.desk import hold, serve
from evenbench.remote.agent.places import home_of, pack, read_state, unpack
from evenbench.remote.agent.supervisor import Supervisor
from evenbench.store.listing import records_in

#: Start the lines of a pod's log that hold its last state and its records.
LAST_STATE, LAST_RECORDS = "evenbench-state ", "evenbench-records "
#: The kubelet turns a log over at 10 MiB.
MAX_LOGGED_BYTES = 6 * 2**20


def main() -> None:
    verb = sys.argv[1]
    if verb == "serve":
        serve()
        return
    folder = Path(sys.argv[0]).absolute().parent
    if verb == "boot":
        sys.exit(not _boot(folder))
    supervisor = Supervisor(folder)
    if verb == "here":
        command = supervisor.engine("here")
        os.execve(command[0], command + sys.argv[2:], supervisor.env)
    sys.exit(not supervisor.carry_out(verb))


def _boot(shipment: Path) -> bool:
    errand = json.loads((shipment / "errand.json").read_bytes())
    home = home_of(errand["home"])
    job = home / "jobs" / errand["job"]
    try:
        with tempfile.TemporaryFile() as joined:
            for piece in sorted(shipment.glob("piece-*")):
                joined.write(piece.read_bytes())
            joined.seek(0)
            unpack(joined, home, job)
    except OSError as error:
        sys.exit(f"error: {error}. Give the site a `home` that can be written, and has room.")
    supervisor = Supervisor(job)
    if supervisor.node:
        return supervisor.carry_out("run")
    with hold(job) as lock:
        print(os.getpid(), file=lock, flush=True)
        has_finished = supervisor.carry_out("run")
    if errand["kind"] == "kubernetes":
        _leave_records(job, errand["wait_s"])
    return has_finished


def _leave_records(job: Path, wait_s: float) -> None:
    """A pod's files end with it, and it must not hold its GPUs for a laptop that is closed. Its log stays."""
    names, state = records_in(job / "run"), read_state(job)
    archive = _packed(job / "run", names)
    if len(archive) > MAX_LOGGED_BYTES:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        time.sleep(wait_s)
        archive = _packed(job / "run", [name for name in names if not name.startswith(("samples/", "logs/"))])
    if len(archive) > MAX_LOGGED_BYTES:
        archive, state = b"", {"state": "failed", "words": "its records were too large for its log, and nobody came"}
    text = base64.b64encode(archive).decode()
    for start in range(0, len(text), 4000):
        print(LAST_RECORDS + text[start : start + 4000])
    print(LAST_STATE + json.dumps(state), flush=True)


def _packed(run: Path, names: list[str]) -> bytes:
    stream = io.BytesIO()
    pack(run, names, stream)
    return stream.getvalue()
