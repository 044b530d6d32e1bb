"""Runs one load in worker processes, apart from the harness, whose sampling and drawing would delay the clock."""

from __future__ import annotations

import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from evenbench.errors import EvenbenchError
from evenbench.loadgen.figures import Piece
from evenbench.loadgen.protocol import LIMITED, MAX_WORKERS, ROW_FIELDS, LoadSpec, SharedCounters, WorkerResult
from evenbench.system import machine
from evenbench.system.process.tool import last_line
from evenbench.util.files import read_tail

POLL_S = 0.01
#: A worker that uses more of a core than this, for this long, makes the pool grow.
BUSY, BUSY_FOR_S = 0.6, 0.5
#: What a worker needs besides its connections.
OTHER_FILES = 32


@dataclass(frozen=True)
class LoadStatus:
    ok: int
    failed: int
    seconds: float


def run_load(
    spec: LoadSpec,
    schedule: NDArray[np.float64] | None,
    report_and_wait: Callable[[LoadStatus, float], None],
    processes: int | None = None,
    most_misses: float = math.inf,
) -> Piece:
    """Send one load, or a piece of one, from worker processes.

    `report_and_wait` gets the status and the seconds to wait, and may raise. Sending stops once a limit has been
    missed more than `most_misses` times.
    """
    spec.workers = processes or _workers_for_files(spec.concurrency or 1)
    most_workers = processes or min(MAX_WORKERS, len(machine.usable_cores()), spec.concurrency or MAX_WORKERS)
    with tempfile.TemporaryDirectory(prefix="evenbench-") as scratch, closing(SharedCounters(Path(scratch))) as shared:
        folder = Path(scratch)
        common = shared.common
        if schedule is not None:
            schedule.tofile(folder / "schedule")
        common[SharedCounters.NEXT] = spec.first_request
        common[SharedCounters.FREE_SLOTS] = spec.concurrency or 0
        workers: list[subprocess.Popen[bytes]] = []
        try:
            workers += (_start(spec, folder) for _ in range(spec.workers))
            looked_at = 0.0
            cpu_s = 0.0
            while True:
                statuses = [worker.poll() for worker in workers]
                if None not in statuses or any(statuses):
                    break
                seconds = time.monotonic() - common[SharedCounters.START] if common[SharedCounters.START] else 0.0
                ok = int(shared.total(SharedCounters.OK))
                failed = int(shared.total(SharedCounters.FAILED))
                report_and_wait(LoadStatus(ok, failed, seconds), POLL_S if seconds < 1 else 10 * POLL_S)
                misses = max(shared.total(SharedCounters.MISSES + index) for index in range(len(LIMITED)))
                if failed + misses > most_misses:
                    common[SharedCounters.STOP] = 1
                if seconds - looked_at >= BUSY_FOR_S:
                    share = (shared.total(SharedCounters.CPU_S) - cpu_s) / (seconds - looked_at) / len(workers)
                    has_more = common[SharedCounters.NEXT] < spec.requests and set(statuses) == {None}
                    if share > BUSY and has_more and len(workers) < most_workers:
                        workers.append(_start(spec, folder))
                    looked_at = seconds
                    cpu_s = shared.total(SharedCounters.CPU_S)
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
        if any(statuses):
            cause = last_line(read_tail(folder / "log", 500)) or "it was killed"
            raise EvenbenchError(f"the load generator failed: {cause}. The server is not to blame.")
        results = [msgspec.json.decode(path.read_bytes(), type=WorkerResult) for path in folder.glob("*.result")]
        if limit := next(filter(None, (result.client_limit for result in results)), None):
            raise EvenbenchError(f"this machine, not the server, ran out of {limit}.")
        row = np.dtype([(name, f"<{code}") for name, code in ROW_FIELDS.items()])
        rows = np.concatenate([np.fromfile(path, row) for path in folder.glob("*.rows")])
        return Piece(rows, results, common[SharedCounters.START], was_stopped=bool(common[SharedCounters.STOP]))


def _workers_for_files(connections: int) -> int:
    """Count the workers that these connections need, as the limit on open files holds for each process."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    count = 1 if hard == resource.RLIM_INFINITY else math.ceil(connections / max(1, hard - OTHER_FILES))
    if count > MAX_WORKERS:
        raise EvenbenchError(f"this machine allows only {hard} open files a process. Raise `ulimit -Hn`.")
    return count


def _start(spec: LoadSpec, folder: Path) -> subprocess.Popen[bytes]:
    # In a session of its own, since Ctrl-C is for the harness. The spec holds the API key, so it goes by pipe.
    with (folder / "log").open("ab") as log:
        command = [sys.executable, "-P", "-m", "evenbench.loadgen.worker", str(folder)]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
    assert worker.stdin
    with suppress(BrokenPipeError):
        worker.stdin.write(msgspec.json.encode(spec) + b"\n")
        worker.stdin.flush()
    return worker
