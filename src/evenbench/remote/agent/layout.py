"""The folders and files on a site, and how a job records its state in them."""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

#: In a job's folder.
AGENT_CONFIG = "errand.json"
RUN_SPEC = "order.json"
#: The folder of the site's home, and of a bundle, that holds the uploads which later jobs reuse.
UPLOADS = "parcels"
#: The variable that carries a job's secrets, so that they appear in no file and no command line.
VARIABLES = "EVENBENCH_VARIABLES"
#: The variable that tells a pod, in JSON, which of the jobs that share its bundle it is.
IDENTITY = "EVENBENCH_IDENTITY"
STATE_BYTES = 8192
MAX_MESSAGE_BYTES = 1200


def home_of(given: str | None) -> Path:
    caches = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(given or os.environ.get("EVENBENCH_HOME") or caches + "/evenbench").expanduser().absolute()


def write_state(job: Path, state: str, words: str, node_fault: bool = False) -> None:
    """Overwrite the job's state file.

    It is written in place and at one size, so that this still works on a full disk.
    """
    words = words.encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore")
    fields = {"state": state, "words": words, "node_fault": node_fault}
    descriptor = os.open(job / "state", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, json.dumps(fields).encode().ljust(STATE_BYTES))
    finally:
        os.close(descriptor)


def read_state(job: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((job / "state").read_bytes()))
    except (OSError, ValueError):
        return {}


def lock_as_alive(job: Path) -> IO[str]:
    """Mark the job as alive for as long as the returned file is open.

    Unlike a process id, which may be reused, a lock ends with its holder.
    """
    lock = (job / "alive").open("w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    return lock


def is_alive(job: Path) -> bool:
    try:
        with (job / "alive").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def start_agent(folder: Path, verb: str, variables: str) -> subprocess.Popen[bytes]:
    """Start the folder's agent so that it outlives this process. The folder is alive for as long as it runs."""
    with lock_as_alive(folder) as lock:
        agent = subprocess.Popen(
            [sys.executable, "agent.py", verb],
            cwd=folder,
            env={**os.environ, VARIABLES: variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        lock.write(str(agent.pid))
    return agent
