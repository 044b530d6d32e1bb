"""Which network NCCL took between nodes. Where it finds no fast one it uses TCP, and says so only in its debug log."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from evenbench.records.trials import Trial

SOCKETS = "Socket"
NETWORK = re.compile(r"NCCL INFO Using network (.+?)\s*$", re.MULTILINE)
ON_SOCKETS = (
    "NCCL fell back to TCP sockets, so this says nothing of a fast network. "
    "Check that the job has the RDMA devices, their libraries and any plug-in"
)


def debug_variables(env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Have it log its start into files of their own, unless the user reads that log."""
    if env.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE"):
        return {}
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT", "NCCL_DEBUG_FILE": str(scratch / "nccl.%p.log")}


def record_transport(trial: Trial, scratch: Path) -> None:
    """Also give the trial's log the warnings that went to those files."""
    debug = "".join(path.read_text(errors="replace") for path in sorted(scratch.glob("nccl.*.log")))
    networks = set(NETWORK.findall(debug or (scratch / "log").read_text(errors="replace")))
    if networks:
        trial.facts["nccl_transport"] = SOCKETS if SOCKETS in networks else min(networks)
    if SOCKETS in networks:
        trial.notes.append(ON_SOCKETS)
    with (scratch / "log").open("a", encoding="utf-8") as log:
        log.writelines(line for line in debug.splitlines(keepends=True) if "NCCL WARN" in line)
