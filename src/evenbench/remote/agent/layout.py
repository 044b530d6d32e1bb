"""The folders and files on a site, and how a job records its state in them."""

from __future__ import annotations

import fcntl
import json
import os
import sys
from pathlib import Path
from typing import IO, Any

#: In a job's folder.
AGENT_CONFIG = "errand.json"
#: The folder of the site's home, and of a bundle, that holds the uploads which later jobs reuse.
RUN_SPEC = "order.json"
UPLOADS = "parcels"
#: The variable that carries a job's secrets, so that they appear in no file and no command line.
VARIABLES = "EVENBENCH_VARIABLES"
STATE_BYTES = 8192
MAX_MESSAGE_BYTES = 1200


def home_of(given: str | None) -> Path:
    caches = "~/Library/Caches" if sys.platform == "darwin" else os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(given or os.environ.get("EVENBENCH_HOME") or caches + "/evenbench").expanduser().absolute()


def write_state(job: Path, **state: str) -> None:
    """Overwrite the job's state file.

    It is written in place and at one size, so that this still works on a full disk.
    """
    fields = {
        key: text.encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore") for key, text in state.items()
    }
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
